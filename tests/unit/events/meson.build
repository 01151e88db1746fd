units = [
  'host_events',
  'host_tasks',
]

units = [
  'host_tasks',
]

units = [
  'host_events',
  'host_tasks',
  'perf_command',
  'perf_events',
]

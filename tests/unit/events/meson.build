units = [
  'host_tasks',
  'names',
  'perf_command',
  'perf_events',
  'queue',
  'stream',
]

units = [
  'host_events',
  'host_tasks',
  'names',
  'perf_command',
  'perf_events',
  'queue',
  'stream',
]

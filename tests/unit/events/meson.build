units = [
  'names',
  'perf_command',
  'perf_events',
  'queue',
  'stream',
]

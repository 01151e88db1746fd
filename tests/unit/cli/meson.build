units = [
  'perf_command',
  'perf_events',
]

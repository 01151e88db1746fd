units = [
  'amounts',
  'perf_command',
  'perf_events',
]

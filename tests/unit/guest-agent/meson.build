units = [
  'fetch',
  'file_lookup',
  'files',
  'process',
  'stacks',
  'tasks',
  'token_bucket',
  'tracer',
  'unwind',
  'watchdog',
]

units = [
  'fetch',
  'file_lookup',
  'files',
  'jit_clock',
  'process',
  'stacks',
  'switches',
  'tasks',
  'token_bucket',
  'tracer',
  'unwind',
  'watchdog',
]

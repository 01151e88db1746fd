units = [
  'file_lookup',
  'stacks',
  'unwind',
  'watchdog',
]

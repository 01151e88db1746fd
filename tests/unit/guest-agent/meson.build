units = [
  'file_lookup',
  'watchdog',
]

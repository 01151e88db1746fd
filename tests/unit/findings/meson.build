units = [
  'conditions',
  'io_rules',
  'table',
]

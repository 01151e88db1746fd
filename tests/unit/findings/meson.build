units = [
  'causes',
  'conditions',
  'io_rules',
  'table',
]

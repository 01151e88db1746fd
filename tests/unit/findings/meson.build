units = [
  'conditions',
  'table',
]

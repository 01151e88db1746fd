units = [
  'lookup',
  'resolver',
]

units = [
  'selection',
]

units = [
  'amounts',
]

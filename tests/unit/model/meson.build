units = [
  'kernel',
]

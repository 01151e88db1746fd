units = [
  'boot',
  'guest',
  'kernel',
  'maps',
  'timeline',
]

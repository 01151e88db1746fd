units = [
  'boot',
  'code_loads',
  'guest',
  'kernel',
  'maps',
  'timeline',
]

units = [
  'boot',
  'code_loads',
  'dso',
  'guest',
  'kernel',
  'maps',
  'threads',
  'timeline',
  'vm_identity',
]

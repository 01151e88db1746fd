units = [
  'analysis',
  'selection',
  'stack_times',
  'trace',
]

units = [
  'exit_table',
  'selection',
  'stack_times',
]

units = [
  'exit_table',
  'stack_times',
]

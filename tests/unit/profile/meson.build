units = [
  'exit_table',
]

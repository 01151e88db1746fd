units = [
  'exit_table',
  'host_events',
  'schedstat',
  'selection',
  'stack_times',
]

units = [
  'exit_table',
  'host_events',
  'rules',
  'schedstat',
  'selection',
  'stack_times',
]

units = [
  'exit_table',
  'host_events',
  'selection',
  'stack_times',
]

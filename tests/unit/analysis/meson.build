units = [
  'exit_table',
  'finding_rules',
  'host_events',
  'rules',
  'schedstat',
  'selection',
  'stack_times',
]

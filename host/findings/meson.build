host_sources += files(
  'conditions.c',
  'disk_limit_rules.c',
  'disk_rules.c',
  'disk_wait.c',
  'exit_rules.c',
  'figures.c',
  'network_rules.c',
  'remedy.c',
  'table.c',
  'verdict.c',
  'wait_rules.c',
)

host_sources += files(
  'conditions.c',
  'exit_rules.c',
  'figures.c',
  'findings.c',
  'gauges.c',
  'table.c',
  'wait_rules.c',
)

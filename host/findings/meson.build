host_sources += files(
  'conditions.c',
  'exit_rules.c',
  'figures.c',
  'remedy.c',
  'table.c',
  'verdict.c',
  'wait_rules.c',
)

host_sources += files(
  'exit_table.c',
  'output.c',
  'tables.c',
)

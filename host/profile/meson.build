host_sources += files(
  'counters.c',
  'output.c',
  'tables.c',
  'vm_names.c',
)

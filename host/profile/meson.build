host_sources += files(
  'counters.c',
  'fit.c',
  'input.c',
  'manifest.c',
  'output.c',
  'tables.c',
  'vm_names.c',
)

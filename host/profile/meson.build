host_sources += files(
  'fit.c',
  'input.c',
  'manifest.c',
  'output.c',
  'tables.c',
  'vm_names.c',
)

host_sources += files(
  'exits.c',
  'fit.c',
  'input.c',
  'manifest.c',
  'output.c',
  'sites.c',
  'tables.c',
  'vms.c',
)

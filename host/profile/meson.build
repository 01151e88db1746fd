host_sources += files(
  'exits.c',
  'fit.c',
  'input.c',
  'make/create.c',
  'make/rename.c',
  'make/rename_sites.c',
  'make/renamer.c',
  'manifest.c',
  'output.c',
  'sites.c',
  'tables.c',
  'vms.c',
)

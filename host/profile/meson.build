host_sources += files(
  'fit.c',
  'input.c',
  'make/create.c',
  'make/rename.c',
  'make/rename_sites.c',
  'make/renamer.c',
  'manifest.c',
  'output.c',
  'tables.c',
  'vm_names.c',
)

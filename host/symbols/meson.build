host_sources += files(
  'aliases.c',
  'debuginfod.c',
  'file_store.c',
  'kallsyms.c',
  'loader.c',
  'minimal_elf.c',
)

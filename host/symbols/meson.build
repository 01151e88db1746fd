host_sources += files(
  'debuginfod.c',
  'kallsyms.c',
  'loader.c',
  'minimal_elf.c',
)

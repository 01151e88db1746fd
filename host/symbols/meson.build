host_sources += files(
  'aliases.c',
  'debug_dir.c',
  'debug_files.c',
  'debuginfod.c',
  'distributions.c',
  'elf_reader.c',
  'file_store.c',
  'kallsyms.c',
  'loader.c',
  'minimal_elf.c',
)

host_sources += files(
  'address_space.c',
  'arm64.c',
  'btf.c',
  'image.c',
  'kallsyms_table.c',
  'loaded_code.c',
  'ram.c',
  'ram_kernel.c',
  'x86_64.c',
)

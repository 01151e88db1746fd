units = [
  'arm64',
  'btf',
  'kallsyms_table',
  'ram_kernel',
]

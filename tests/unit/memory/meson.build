units = [
  'btf',
  'kallsyms_table',
  'ram_kernel',
]

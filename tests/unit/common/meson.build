units = [
  'eh_frame',
  'elf_debug',
  'elf_plt',
  'elf_symtab',
  'go_pclntab',
  'symtab',
  'text',
]

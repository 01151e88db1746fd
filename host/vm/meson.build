host_sources += files(
  'domain.c',
  'domain_list.c',
  'find.c',
  'lock.c',
  'process.c',
  'vm.c',
)

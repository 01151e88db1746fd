host_sources += files(
  'domain.c',
  'domain_list.c',
  'process.c',
  'vm.c',
)

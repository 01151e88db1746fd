host_sources += files(
  'command_line.c',
  'discover.c',
  'domain.c',
  'domain_list.c',
  'find.c',
  'kvm.c',
  'lock.c',
  'process.c',
  'socket.c',
  'vm.c',
  'vmm_memory.c',
  'vsock.c',
)

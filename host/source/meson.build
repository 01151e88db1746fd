host_sources += files(
  'clock_probe.c',
  'collector.c',
  'contact.c',
  'conversation.c',
  'deploy.c',
  'domain_channel.c',
  'plan.c',
  'qga.c',
  'qga_commands.c',
  'qga_kernel.c',
  'socket_channel.c',
  'visit.c',
)

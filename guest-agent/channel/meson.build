agent_sources += files(
  'port.c',
  'vsock.c',
)

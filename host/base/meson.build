host_sources += files(
  'base.c',
  'demangle.c',
  'diagnostic.c',
  'files.c',
  'json.c',
  'perf_tool.c',
  'stdin_relay.c',
  'string_hash.c',
  'table.c',
  'unix_socket.c',
  'vcpu_name.c',
  'within.c',
)

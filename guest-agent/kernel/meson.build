agent_sources += files(
  'cpus.c',
  'kcore.c',
  'kernel.c',
)

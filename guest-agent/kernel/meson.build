agent_sources += files(
  'kcore.c',
  'kernel.c',
)

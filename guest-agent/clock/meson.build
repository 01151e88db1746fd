agent_sources += files(
  'ptp.c',
  'tsc.c',
)

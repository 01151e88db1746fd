host_sources += files(
  'host_events.c',
  'host_tasks.c',
  'replay.c',
  'sampler.c',
  'script.c',
)

host_sources += files(
  'host_events.c',
  'host_tasks.c',
  'perf_command.c',
  'perf_events.c',
  'perf_exits.c',
  'replay.c',
  'sampler.c',
  'script.c',
)

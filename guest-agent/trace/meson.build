agent_sources += files(
  'map_tracker.c',
  'ring.c',
  'stacks.c',
  'switches.c',
  'tasks.c',
  'tracer.c',
  'vmms.c',
)

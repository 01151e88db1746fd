host_sources += files(
  'finder.c',
  'fleet.c',
  'follower.c',
  'host_tasks.c',
  'ring.c',
  'ring_profile.c',
  'sampler.c',
  'watch.c',
  'window.c',
)

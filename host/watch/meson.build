host_sources += files(
  'exports.c',
  'finder.c',
  'fleet.c',
  'follower.c',
  'host_tasks.c',
  'retention.c',
  'ring.c',
  'ring_profile.c',
  'sampler.c',
  'watch.c',
  'window.c',
)

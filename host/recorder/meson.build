host_sources += files(
  'exports.c',
  'monitor.c',
  'recorder.c',
  'retention.c',
  'ring.c',
  'ring_profile.c',
  'saver.c',
  'triggers.c',
)

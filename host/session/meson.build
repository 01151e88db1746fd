host_sources += files(
  'fetcher.c',
  'file_choice.c',
  'finder.c',
  'fleet.c',
  'follower.c',
  'interval.c',
  'live_capture.c',
  'recording.c',
  'runtime.c',
  'session.c',
  'text_wants.c',
  'watch.c',
)

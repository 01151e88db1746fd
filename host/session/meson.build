host_sources += files(
  'fetcher.c',
  'finder.c',
  'fleet.c',
  'follower.c',
  'interval.c',
  'live.c',
  'runtime.c',
  'tail.c',
  'text_wants.c',
  'watch.c',
  'window.c',
)

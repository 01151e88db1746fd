host_sources += files(
  'fetcher.c',
  'live.c',
  'runtime.c',
  'tail.c',
  'text_wants.c',
)

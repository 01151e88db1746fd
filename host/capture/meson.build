host_sources += files(
  'file.c',
)

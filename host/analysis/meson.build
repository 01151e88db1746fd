host_sources += files(
  'accounting.c',
  'events.c',
  'selection.c',
)

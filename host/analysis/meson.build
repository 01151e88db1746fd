host_sources += files(
  'accounting.c',
  'events.c',
  'selection.c',
  'stack_builder.c',
  'stack_reader.c',
  'stack_tree.c',
)

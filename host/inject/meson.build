host_sources += files(
  'emit_kernel.c',
  'emit_tasks.c',
  'emitter.c',
  'host_symbols.c',
  'ids.c',
  'inject.c',
  'rewrite.c',
  'samples.c',
  'stacks.c',
)

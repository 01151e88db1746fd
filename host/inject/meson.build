host_sources += files(
  'emit_kernel.c',
  'emit_tasks.c',
  'emitter.c',
  'host_symbols.c',
  'ids.c',
  'inject.c',
  'prescan.c',
  'rewrite.c',
  'samples.c',
  'stacks.c',
  'threads.c',
  'vcpus.c',
)

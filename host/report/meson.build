host_sources += files(
  'accounting.c',
  'events.c',
  'exits.c',
  'flame.c',
  'folded.c',
  'pprof.c',
  'script.c',
  'stack_tree.c',
  'summary.c',
  'waits.c',
)

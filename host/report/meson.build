host_sources += files(
  'exits.c',
  'flame.c',
  'folded.c',
  'pprof.c',
  'script.c',
  'stack_tree.c',
  'summary.c',
  'waits.c',
)

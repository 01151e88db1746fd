host_sources += files(
  'census.c',
  'exits.c',
  'flame.c',
  'folded.c',
  'pprof.c',
  'script.c',
  'script_text.c',
  'stack_tree.c',
  'summary.c',
  'waits.c',
)

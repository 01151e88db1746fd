host_sources += files(
  'exits.c',
  'flame.c',
  'folded.c',
  'pprof.c',
  'script.c',
  'stacks.c',
  'summary.c',
  'waits.c',
)

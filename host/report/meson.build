host_sources += files(
  'diff.c',
  'diff_input.c',
  'exit_rows.c',
  'exits.c',
  'flame.c',
  'folded.c',
  'metrics.c',
  'overview.c',
  'pprof.c',
  'stacks.c',
  'summary.c',
  'summary_json.c',
)

agent_sources += files(
  'fetch.c',
  'file_lookup.c',
  'files.c',
  'jit.c',
  'jit_clock.c',
  'jitdump_file.c',
  'mapped.c',
  'parser.c',
  'proc_maps.c',
  'process.c',
  'text_copy.c',
)

units = [
  'demangle',
  'diagnostic',
  'files',
  'helper',
  'isolation',
  'loop',
  'perf_tool',
  'string_hash',
  'symbol_cache',
  'tid_filter',
  'vcpu_name',
]

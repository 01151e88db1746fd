units = [
  'demangle',
  'diagnostic',
  'files',
  'helper',
  'isolation',
  'perf_tool',
  'string_hash',
  'symbol_cache',
  'tid_filter',
  'vcpu_name',
]

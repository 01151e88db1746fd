units = [
  'demangle',
  'diagnostic',
  'files',
  'isolation',
  'perf_tool',
  'string_hash',
  'tid_filter',
  'vcpu_name',
]

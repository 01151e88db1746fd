units = [
  'demangle',
  'diagnostic',
  'files',
  'perf_tool',
  'string_hash',
  'vcpu_name',
]

units = [
  'demangle',
  'diagnostic',
  'files',
  'perf_tool',
  'vcpu_name',
]

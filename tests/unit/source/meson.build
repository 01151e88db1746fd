units = [
  'agent_client',
  'clock_probe',
  'connection',
  'memory_source',
  'qga_kernel',
  'rate_limits',
  'relay',
  'source_set',
  'tsc_clock',
]

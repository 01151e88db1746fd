units = [
  'agent_client',
  'clock_probe',
  'connection',
  'memory_source',
  'qga_kernel',
  'rate_limits',
  'stand_in',
  'tsc_clock',
]

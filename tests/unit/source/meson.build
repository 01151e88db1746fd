units = [
  'agent_client',
  'clock_probe',
  'memory_source',
  'rate_limits',
  'tsc_clock',
]

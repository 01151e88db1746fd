units = [
  'agent_client',
  'clock_probe',
  'connection',
  'memory_source',
  'rate_limits',
  'tsc_clock',
]

units = [
  'agent_client',
  'memory_source',
  'rate_limits',
  'tsc_clock',
]

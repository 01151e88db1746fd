units = [
  'agent_client',
  'rate_limits',
  'tsc_clock',
]

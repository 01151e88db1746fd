units = [
  'agent_client',
  'rate_limits',
]

units = [
  'fetcher',
  'fleet',
  'session',
]

units = [
  'feed',
  'inject',
  'threads',
]

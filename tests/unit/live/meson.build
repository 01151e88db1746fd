units = [
  'fetcher',
]

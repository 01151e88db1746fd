units = [
  'demangle',
]

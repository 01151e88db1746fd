units = [
  'guest_check',
  'inject',
  'live',
]

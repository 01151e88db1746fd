units = [
  'compact',
  'decoder',
  'guest_decoder',
]

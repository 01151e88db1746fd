units = [
  'decoder',
  'guest_decoder',
]

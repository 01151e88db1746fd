units = [
  'event',
  'gaps',
  'kvm_trace',
  'reader',
  'time_conv',
  'writer',
]

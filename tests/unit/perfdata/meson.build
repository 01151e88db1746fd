units = [
  'evsel',
  'gaps',
  'kvm_trace',
  'reader',
  'time_conv',
  'writer',
]

units = [
  'boot_check',
  'lookup',
  'nested',
  'resolver',
  'stack_walk',
]

units = [
  'boot_check',
  'lookup',
  'nested',
  'resolver',
]

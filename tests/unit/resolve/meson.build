units = [
  'boot_check',
  'lookup',
  'resolver',
]

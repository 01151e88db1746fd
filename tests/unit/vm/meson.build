units = [
  'vmm_memory',
]

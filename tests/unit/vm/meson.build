units = [
  'cgroup',
  'counters',
  'vmm_memory',
]

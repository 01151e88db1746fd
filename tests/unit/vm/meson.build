units = [
  'cgroup',
  'counters',
]

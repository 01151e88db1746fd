units = [
  'cgroup',
  'links',
  'schedstat',
  'storage',
]

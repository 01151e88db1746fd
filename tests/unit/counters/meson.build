units = [
  'cgroup',
  'host_readers',
  'links',
  'schedstat',
  'storage',
]

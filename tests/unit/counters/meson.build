units = [
  'cgroup',
  'links',
  'poller',
  'schedstat',
  'storage',
]

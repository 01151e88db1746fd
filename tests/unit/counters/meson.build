units = [
  'cgroup',
  'poller',
  'schedstat',
]

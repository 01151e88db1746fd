units = [
  'cgroup',
  'host_readers',
  'links',
  'poller',
  'schedstat',
  'series',
  'storage',
]

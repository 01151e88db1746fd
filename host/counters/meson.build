host_sources += files(
  'cgroup.c',
  'descriptors.c',
  'io_cgroup.c',
  'io_users.c',
  'links.c',
  'poller.c',
  'schedstat.c',
  'series.c',
  'storage.c',
  'stuck_threads.c',
)

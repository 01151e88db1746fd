host_sources += files(
  'cgroup.c',
  'poller.c',
  'schedstat.c',
  'series.c',
)

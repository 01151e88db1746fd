agent_sources += files(
  'children.c',
  'cpus.c',
  'process.c',
  'sysfs.c',
  'token_bucket.c',
  'watchdog.c',
)

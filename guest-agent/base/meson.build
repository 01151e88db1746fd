agent_sources += files(
  'children.c',
  'sysfs.c',
  'token_bucket.c',
  'watchdog.c',
)

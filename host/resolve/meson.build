host_sources += files(
  'boot_check.c',
  'code_cache.c',
  'lookup.c',
  'resolver.c',
  'stack_walk.c',
  'stats.c',
)

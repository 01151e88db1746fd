host_sources += files(
  'guest_checks.c',
  'host_checks.c',
  'results.c',
  'setting_checks.c',
)

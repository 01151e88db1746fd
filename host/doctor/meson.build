host_sources += files(
  'findings.c',
  'guest_checks.c',
  'host_checks.c',
)

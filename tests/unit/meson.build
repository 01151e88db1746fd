cmocka = dependency('cmocka', required: false, disabler: true)

programs = []
# The folders mirror the source's. Each lists its programs in `units`.
foreach folder : [
  'common',
  'guest-agent',
  'base',
  'perfdata',
  'model',
  'symbols',
  'capture',
  'resolve',
  'vm',
  'counters',
  'events',
  'profile',
  'analysis',
  'findings',
  'memory',
  'source',
  'inject',
  'session',
  'recorder',
  'report',
  'cli',
]
  units = []
  subdir(folder)
  foreach unit : units
    programs += folder / unit
  endforeach
endforeach

foreach program : programs
  name = program.replace('/', '-')
  test(
    name,
    executable(
      name,
      program + '.c',
      c_args: '-Wno-unused-parameter',
      link_with: program.startswith('guest-agent/') ? agent_shared : [],
      dependencies: [host_under_test, cmocka],
    ),
    timeout: 300,
  )
endforeach

scdoc = find_program('scdoc', native: true, required: false)

pages = {'virt-perf-agent.8': 'man/virt-perf-agent.8.scd'}
if get_option('host') and scdoc.found()
  pages += {'virt-perf.1': 'man/virt-perf.1.scd'}
  foreach command : ['capture', 'diff', 'doctor', 'exits', 'export', 'flame', 'inject', 'list', 'monitor', 'record', 'show', 'summary', 'top']
    page = 'virt-perf-@0@.1'.format(command)
    pages += {page: 'man' / page + '.scd'}
  endforeach
  counter_rows = []
  foreach area : ['cpu', 'disk', 'memory', 'network', 'setup']
    counter_rows += files('../host/counters/rows' / area + '.def')
  endforeach
  counters_page = custom_target(
    output: 'virt-perf-counters.7.scd',
    command: find_program('man/counters.py'),
    depend_files: counter_rows,
    capture: true,
  )
  pages += {'virt-perf-counters.7': counters_page}
endif

foreach page, source : scdoc.found() ? pages : {}
  custom_target(
    input: source,
    output: page,
    command: scdoc,
    feed: true,
    capture: true,
    install: true,
    install_dir: get_option('mandir') / 'man' + page.split('.')[-1],
  )
endforeach

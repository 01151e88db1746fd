scdoc = find_program('scdoc', native: true, required: false)

pages = ['virt-perf-agent.8']
if get_option('host')
  pages += 'virt-perf.1'
  foreach command : ['capture', 'diff', 'doctor', 'exits', 'export', 'flame', 'inject', 'list', 'monitor', 'record', 'show', 'summary', 'top']
    pages += 'virt-perf-@0@.1'.format(command)
  endforeach
endif

foreach page : scdoc.found() ? pages : []
  custom_target(
    input: 'man' / page + '.scd',
    output: page,
    command: scdoc,
    feed: true,
    capture: true,
    install: true,
    install_dir: get_option('mandir') / 'man' + page.split('.')[-1],
  )
endforeach

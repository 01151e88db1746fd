host_dependencies = [dependency('glib-2.0', version: '>= 2.68', include_type: 'system'), dependency('threads')]
foreach library : common_libraries + ['json-c', 'libnl-3.0', 'libtraceevent', 'libvirt', 'libvirt-qemu', 'libxml-2.0', 'ncursesw']
  host_dependencies += dependency(library, include_type: 'system')
endforeach
host_dependencies += [cc.find_library('dl', required: false), cc.find_library('iberty'), cc.find_library('m')]

flame_page = fs.read('report/flame.html').replace('\\', '\\\\').replace('"', '\\"').replace('\n', '\\n')
configure_file(output: 'flame_page.h', configuration: {'VP_FLAME_PAGE': '"' + flame_page + '"'})

host_sources = []
subdir('base')
subdir('perfdata')
subdir('model')
subdir('symbols')
subdir('capture')
subdir('resolve')
subdir('import')
subdir('vm')
subdir('counters')
subdir('events')
subdir('profile')
subdir('analysis')
subdir('findings')
subdir('memory')
subdir('source')
subdir('inject')
subdir('session')
subdir('recorder')
subdir('report')
subdir('doctor')
subdir('cli')

host_library = static_library(
  'host',
  host_sources,
  c_args: strict,
  c_pch: get_option('precompile') ? 'base/precompiled.h' : [],
  include_directories: root,
  dependencies: host_dependencies,
)
host = declare_dependency(link_with: [host_library, common], include_directories: root, dependencies: host_dependencies)

executable('virt-perf', 'cli/main.c', c_args: strict, dependencies: host, install: true)

# A copy of its own, so that the host's package does not need the guests'.
custom_target(
  input: agent,
  output: 'virt-perf-agent',
  command: ['cp', '@INPUT@', '@OUTPUT@'],
  install: true,
  install_dir: agent_dir,
  install_mode: 'rwxr-xr-x',
)
install_data(
  'packaging/completion.bash',
  rename: 'virt-perf',
  install_dir: get_option('datadir') / 'bash-completion/completions',
)
install_data('packaging/alerts.yml')
configure_file(
  input: 'packaging/virt-perf-monitor.service.in',
  output: 'virt-perf-monitor.service',
  configuration: {'bindir': get_option('prefix') / get_option('bindir')},
  install_dir: 'lib/systemd/system',
)

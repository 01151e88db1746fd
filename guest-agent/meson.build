# The sanitizers cannot be linked statically.
agent_is_static = get_option('static_agent') and get_option('b_sanitize') == 'none'

agent_dependencies = [dependency('threads')]
foreach library : ['zlib', 'libdw'] + common_libraries
  agent_dependencies += dependency(library, static: agent_is_static)
endforeach

agent_sources = files('session.c')
subdir('base')
subdir('channel')
subdir('clock')
subdir('files')
subdir('kernel')
subdir('trace')
subdir('unwind')

agent_library = static_library(
  'agent',
  agent_sources,
  include_directories: root,
  dependencies: agent_dependencies,
  c_args: strict,
)

agent_main = files('main.c')
if agent_is_static and not cc.has_function('elf_end', dependencies: agent_dependencies, args: '-static')
  elfutils = dependency('libelf').version()
  remedy = 'Install the libelf.a and libdw.a of another version, or build with -Dstatic_agent=false.'
  if elfutils != '0.192'
    error('A static program does not link with elfutils @0@.'.format(elfutils), remedy)
  endif
  check = fs.read('elfutils_search.c') + fs.read('elfutils_check.c')
  check_args = ['-D_GNU_SOURCE', '-static']
  if meson.can_run_host_binaries()
    result = cc.run(check, name: 'elfutils_search.c', dependencies: agent_dependencies, args: check_args)
    fits = result.compiled() and result.returncode() == 0
  else
    fits = cc.links(check, name: 'elfutils_search.c', dependencies: agent_dependencies, args: check_args)
  endif
  if not fits
    error('guest-agent/elfutils_search.c does not fit this build of elfutils 0.192.', remedy)
  endif
  agent_main += files('elfutils_search.c')
endif

agent = executable(
  'virt-perf-agent',
  agent_main,
  include_directories: root,
  link_with: [agent_library, common],
  dependencies: agent_dependencies,
  # Stripped, since it is pushed into guests.
  link_args: agent_is_static ? ['-static', '-s', '-Wl,--gc-sections', '-Wl,-z,noseparate-code'] : [],
  c_args: strict,
  install: true,
)

configure_file(
  input: 'virt-perf-agent.service.in',
  output: 'virt-perf-agent.service',
  configuration: {'bindir': get_option('prefix') / get_option('bindir')},
  install_dir: 'lib/systemd/system',
)
install_data('60-virt-perf-agent.rules', install_dir: 'lib/udev/rules.d')

# The sanitizers cannot be linked statically.
agent_is_static = get_option('static_agent') and get_option('b_sanitize') == 'none'

agent_dependencies = [dependency('threads')]
foreach library : ['zlib', 'libdw'] + common_libraries
  agent_dependencies += dependency(library, static: agent_is_static)
endforeach

agent_sources = files(
  'children.c',
  'cpus.c',
  'debug_frame.c',
  'fetch.c',
  'file_lookup.c',
  'files.c',
  'instruction_arm64.c',
  'instruction_x86.c',
  'jit.c',
  'jit_clock.c',
  'jitdump_file.c',
  'kcore.c',
  'kernel.c',
  'map_tracker.c',
  'mapped.c',
  'parser.c',
  'port.c',
  'proc_maps.c',
  'process.c',
  'ptp.c',
  'ring.c',
  'sandbox.c',
  'session.c',
  'stacks.c',
  'switches.c',
  'sysfs.c',
  'tasks.c',
  'text_copy.c',
  'token_bucket.c',
  'tracer.c',
  'tsc.c',
  'unwind.c',
  'unwind_arch.c',
  'unwind_chain.c',
  'unwind_helper.c',
  'unwind_image.c',
  'unwind_infer.c',
  'unwind_jit.c',
  'unwind_scan.c',
  'unwind_scan_cache.c',
  'unwind_state.c',
  'unwind_table.c',
  'unwind_walk.c',
  'unwinder.c',
  'vmms.c',
  'vsock.c',
  'watchdog.c',
)

agent_library = static_library(
  'agent',
  agent_sources,
  include_directories: root,
  dependencies: agent_dependencies,
  c_args: strict,
)

agent_main = files('main.c')
if agent_is_static and not cc.has_function('elf_end', dependencies: agent_dependencies, args: '-static')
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

# The product is linked once, into these, and every test program loads it. A link with LTO for each
# program would take longer than all their tests.
host_shared = shared_library('host-under-test', link_whole: [host_library, common], dependencies: host_dependencies)
agent_shared = shared_library(
  'agent-under-test',
  objects: agent_library.extract_all_objects(recursive: false),
  link_with: host_shared,
  dependencies: [host_dependencies, dependency('libdw')],
)
host_under_test = declare_dependency(
  compile_args: '-fno-lto',
  link_args: '-fno-lto',
  link_with: host_shared,
  include_directories: root,
  dependencies: host_dependencies,
)

subdir('unit')

agent_to_fuzz = get_option('fuzzers') ? agent_library : agent_shared
foreach target : ['capture', 'elf', 'frames', 'jitdump', 'kallsyms', 'memory', 'perfdata', 'qga', 'unwind']
  executable(
    'fuzz-' + target,
    ['fuzz' / target + '.c'] + (get_option('fuzzers') ? [] : ['fuzz/replay.c']),
    dependencies: get_option('fuzzers') ? [host, dependency('libdw')] : host_under_test,
    link_with: target == 'unwind' ? agent_to_fuzz : [],
    link_args: get_option('fuzzers') ? ['-fsanitize=fuzzer'] : [],
  )
endforeach

# The tests compile these themselves, in several variants. This is for the linter.
static_library('programs', files('programs/bpf.c', 'programs/cause.c', 'programs/changes.c', 'programs/frames.c', 'programs/vmm.c', 'programs/old_kernel.c', 'programs/haste.c', 'programs/hold_keys.c', 'programs/jit.c', 'programs/knock.c', 'programs/load.c', 'programs/plugin.c', 'programs/spin.c', 'programs/stall.c', 'programs/work.c', 'programs/glib_locks.c', 'programs/race.c', 'recorded/raw_clock.c'), dependencies: host_dependencies, build_by_default: false)

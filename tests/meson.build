cmocka = dependency('cmocka', required: false, disabler: true)
foreach unit : ['commands', 'symbols', 'timeline', 'wire']
  test(
    unit,
    executable('unit-' + unit, 'unit' / unit + '.c', c_args: '-Wno-unused-parameter', dependencies: [host, cmocka]),
  )
endforeach

foreach target : ['capture', 'elf', 'frames', 'kallsyms', 'perfdata', 'qga']
  executable(
    'fuzz-' + target,
    ['fuzz' / target + '.c'] + (get_option('fuzzers') ? [] : ['fuzz/replay.c']),
    dependencies: host,
    link_args: get_option('fuzzers') ? ['-fsanitize=fuzzer'] : [],
  )
endforeach

# The tests compile these themselves, in several variants. This is for the linter.
static_library('programs', files('programs/load.c', 'programs/plugin.c', 'programs/spin.c', 'programs/stall.c'), build_by_default: false)

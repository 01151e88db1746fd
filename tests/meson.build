foreach target : ['frames', 'capture', 'perfdata', 'kallsyms', 'elf', 'qga']
  executable(
    'fuzz-' + target,
    ['fuzz' / target + '.c'] + (get_option('fuzzers') ? [] : ['fuzz/replay.c']),
    dependencies: host,
    link_args: get_option('fuzzers') ? ['-fsanitize=fuzzer'] : [],
    build_by_default: false,
  )
endforeach

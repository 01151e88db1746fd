common_sources = files(
  'buffer.c',
  'buildid.c',
  'digest.c',
  'elf_symbols.c',
  'error.c',
  'frame.c',
  'io.c',
  'messages.c',
  'perf_map.c',
  'proc_modules.c',
  'proc_stat.c',
  'sideband.c',
  'symtab.c',
  'text.c',
)
common_libraries = ['libelf', 'libzstd', 'liblzma', 'zlib', 'libmd']

common_headers = []
foreach library : common_libraries
  common_headers += dependency(library, include_type: 'system').partial_dependency(compile_args: true)
endforeach

common = static_library(
  'common',
  common_sources,
  include_directories: root,
  c_args: strict,
  dependencies: common_headers,
)

common_sources = files(
  'buffer.c',
  'buildid.c',
  'confine.c',
  'digest.c',
  'eh_frame.c',
  'elf_debug.c',
  'elf_file.c',
  'elf_plt.c',
  'elf_symbols.c',
  'elf_symtab.c',
  'error.c',
  'frame.c',
  'go_pclntab.c',
  'io.c',
  'jitdump.c',
  'messages.c',
  'os_release.c',
  'perf_map.c',
  'proc_modules.c',
  'proc_stat.c',
  'sideband.c',
  'symtab.c',
  'text.c',
  'tsc.c',
)
# libelf.a has a crc32 of its own, which clashes with zlib's unless zlib comes first.
common_libraries = ['zlib', 'libelf', 'libzstd', 'liblzma', 'libmd', 'libseccomp']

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

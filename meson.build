project(
  'virt-perf',
  'c',
  version: '0.2.0',
  license: 'MIT',
  meson_version: '>= 0.61',
  default_options: ['c_std=c17', 'warning_level=2', 'buildtype=debugoptimized', 'b_lto=true'],
)

cc = meson.get_compiler('c')
fs = import('fs')
root = include_directories('.')
agent_dir = get_option('prefix') / get_option('libexecdir') / 'virt-perf'

add_project_arguments(
  '-D_GNU_SOURCE',
  '-D_FILE_OFFSET_BITS=64',
  '-DVP_VERSION="@0@"'.format(meson.project_version()),
  '-DVP_AGENT_DIR="@0@"'.format(agent_dir),
  cc.get_supported_arguments(
    '-Wshadow',
    '-Wformat=2',
    '-Wno-format-nonliteral',
    '-Wmissing-prototypes',
    '-Wstrict-prototypes',
    '-Wundef',
    '-Wvla',
    '-fstack-protector-strong',
    '-ffunction-sections',
    '-fdata-sections',
  ),
  language: 'c',
)

# For the product's code, and not the tests.
strict = get_option('strict') ? ['-Wconversion', '-Wcast-align', '-Wpointer-arith', '-Wwrite-strings'] : []

subdir('common')
subdir('guest-agent')
if get_option('host')
  subdir('host')
endif
if get_option('host') and get_option('tests')
  subdir('tests')
endif
subdir('docs')

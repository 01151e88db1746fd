host_sources += files(
  'copied.c',
  'copied_kernel.c',
  'guest_data.c',
  'pasted_text.c',
  'recorded_files.c',
  'vmlinux.c',
)

host_sources += files(
  'copied.c',
  'copied_kernel.c',
  'guest_data.c',
  'kernel_maps.c',
  'pasted_text.c',
  'recorded_files.c',
  'vmlinux.c',
)

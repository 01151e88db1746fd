host_sources += files(
  'compact.c',
  'decoder.c',
  'file.c',
  'file_decoder.c',
  'guest_decoder.c',
  'kernel_decoder.c',
)

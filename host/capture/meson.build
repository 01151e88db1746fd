host_sources += files(
  'decoder.c',
  'file.c',
  'file_decoder.c',
  'guest_decoder.c',
  'kernel_decoder.c',
)

host_sources += files(
  'event.c',
  'file_header.c',
  'header.c',
  'header_out.c',
  'kvm_trace.c',
  'merge.c',
  'reader.c',
  'rounds.c',
  'sink.c',
  'stream.c',
  'time_conv.c',
  'writer.c',
)

#include "host/perfdata/copy.h"

bool vp_record_is_in_header(const struct vp_header *h, const struct vp_record *record)
{
	return h->from_pipe &&
	       (record->type == VP_RECORD_ATTR || record->type == VP_RECORD_FEATURE ||
		record->type == VP_RECORD_BUILD_ID);
}

int vp_copy_tool_record(struct vp_reader *reader, const struct vp_record *record,
			struct vp_writer *writer, struct vp_error *err)
{
	static const uint8_t zeros[4096];
	uint64_t size = vp_record_payload_size(record);
	vp_writer_put_tool_record(writer, record);
	while (size) {
		struct vp_cursor piece;
		VP_TRY(vp_reader_payload(reader, &piece, err));
		if (!piece.left)
			break;
		vp_writer_put_payload(writer, piece.at, piece.left);
		size -= piece.left;
	}
	if (size > UINT32_MAX)
		return vp_error_set(err, EBADMSG,
				    "%s is damaged: a trace that ends at offset %" PRIu64
				    " claims to go on for gigabytes",
				    vp_reader_info(reader)->name, vp_reader_progress(reader));
	/* The recording was cut inside the payload, whose size is already written. */
	for (size_t step; size; size -= step) {
		step = MIN(size, sizeof(zeros));
		vp_writer_put_payload(writer, zeros, step);
	}
	return 0;
}

#include "host/perfdata/file_header.h"

#include <sys/stat.h>

#define SECTION_SIZE 16
#define MAX_ATTR_SIZE 4096
#define HEADER_SIZE_WITHOUT_FEATURES 72

struct section_reader {
	int fd;
	uint64_t size;
	uint64_t unclaimed; /* sections do not overlap, so together they fit in the file */
};

static bool read_section(struct section_reader *file, uint64_t offset, uint64_t size,
			 struct vp_buffer *out)
{
	if (offset > file->size || size > file->size - offset || size > file->unclaimed)
		return false;
	file->unclaimed -= size;
	out->len = 0;
	if (vp_pread_all(file->fd, vp_buffer_room(out, size), size, offset) < 0)
		return false;
	out->len = size;
	return true;
}

static bool read_described_section(struct section_reader *file, struct vp_cursor *description,
				   struct vp_buffer *out)
{
	uint64_t offset = vp_cursor_le64(description);
	uint64_t size = vp_cursor_le64(description);
	return !description->overrun && read_section(file, offset, size, out);
}

static int damaged(uint64_t offset, const char *what, struct vp_error *err)
{
	return vp_error_set(err, EBADMSG,
			    "damaged or cut short at offset %" PRIu64 ", in %s; "
			    "copy or record it again",
			    offset, what);
}

static int read_events(struct section_reader *file, struct vp_cursor *header, struct vp_header *h,
		       struct vp_error *err)
{
	uint64_t entry_size = vp_cursor_le64(header);
	VP_AUTO_BUFFER table = { 0 };
	VP_AUTO_BUFFER ids = { 0 };
	if (entry_size < PERF_ATTR_SIZE_VER0 + SECTION_SIZE || entry_size > MAX_ATTR_SIZE)
		return damaged(16, "the size of an event", err);
	uint64_t table_offset = vp_load64(header->at);
	if (!read_described_section(file, header, &table) || table.len < entry_size)
		return damaged(24, "the list of events", err);
	for (struct vp_cursor c = vp_buffer_cursor(&table); c.left >= entry_size;) {
		const uint8_t *attr = vp_cursor_bytes(&c, entry_size - SECTION_SIZE);
		uint64_t offset = table_offset + table.len - c.left;
		if (!read_described_section(file, &c, &ids))
			return damaged(offset, "an event's ids", err);
		vp_header_add_event(
			h, vp_evsel_new(attr, entry_size - SECTION_SIZE, vp_buffer_cursor(&ids)));
	}
	return 0;
}

/* Returns false if any of the features is missing. */
static bool read_features(struct section_reader *file, const uint8_t *bitmap, uint64_t table_offset,
			  struct vp_header *h)
{
	bool whole = true;
	VP_AUTO_BUFFER entry = { 0 };
	for (unsigned feature = 0; feature < VP_FEATURE_COUNT; feature++) {
		if (!(bitmap[feature / 8] >> feature % 8 & 1))
			continue;
		bool listed = read_section(file, table_offset, SECTION_SIZE, &entry);
		struct vp_cursor c = vp_buffer_cursor(&entry);
		if (!listed ||
		    !read_described_section(file, &c, vp_header_edit_feature(h, feature))) {
			vp_header_drop_feature(h, feature);
			whole = false;
		}
		table_offset = vp_add_sat(table_offset, SECTION_SIZE);
	}
	return whole;
}

int vp_file_header_read(int fd, struct vp_header *h, struct vp_data_section *data,
			struct vp_error *err)
{
	struct stat st;
	uint8_t bytes[VP_FILE_HEADER_SIZE];
	if (fstat(fd, &st) < 0 || vp_pread_all(fd, bytes, sizeof(bytes), 0) < 0)
		return damaged(VP_PIPE_HEADER_SIZE, "the header", err);
	struct section_reader file = { fd, (uint64_t)st.st_size, (uint64_t)st.st_size };
	struct vp_cursor c = vp_cursor_over(bytes + 8, sizeof(bytes) - 8);
	uint64_t header_size = vp_cursor_le64(&c);
	if (header_size < HEADER_SIZE_WITHOUT_FEATURES)
		return damaged(8, "the header's size", err);
	VP_TRY(read_events(&file, &c, h, err));

	data->offset = vp_cursor_le64(&c);
	data->size = vp_cursor_le64(&c);
	vp_cursor_bytes(&c, SECTION_SIZE);
	if (data->offset > file.size || data->offset < HEADER_SIZE_WITHOUT_FEATURES)
		return damaged(40, "the place of the records", err);
	if (!data->size)
		data->size = VP_FOREVER;
	else if (header_size >= VP_FILE_HEADER_SIZE)
		data->lost_features =
			!read_features(&file, c.at, vp_add_sat(data->offset, data->size), h);
	return 0;
}

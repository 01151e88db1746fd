/* Reads the parts of a perf.data file that lie around its records. */
#pragma once

#include "host/perfdata/header.h"

struct vp_data_section {
	uint64_t offset, size; /* the size is VP_FOREVER if perf never wrote it */
	bool lost_features;
};

/* Adds a file's events and features to `h`, and gives the place of its records. */
int vp_file_header_read(int fd, struct vp_header *h, struct vp_data_section *data,
			struct vp_error *err);

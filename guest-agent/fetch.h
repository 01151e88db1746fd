/* Sends the symbols, and on request the bytes, of a file that was announced. */
#pragma once

#include "guest-agent/files.h"

/* Keeps the agent below the host's limits, so that no guest user can get the whole VM dropped. */
struct vp_fetch_totals {
	uint64_t symbols, symbol_bytes, binary_bytes;
};

void vp_fetch(struct vp_port *port, struct vp_held_file *file, bool whole,
	      struct vp_fetch_totals *totals);

#include "common/proc_stat.h"

#include "common/io.h"

#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#define START_TIME_FIELD 22

bool vp_process_start_read(uint32_t pid, struct vp_process_start *start)
{
	char path[32];
	snprintf(path, sizeof(path), "/proc/%u/stat", pid);
	VP_AUTO_BUFFER text = { 0 };
	vp_read_file(path, 4096, &text);
	/* The comm, which is field 2, may hold anything. */
	const char *field = strrchr(vp_buffer_text(&text), ')');
	for (int number = 2; field && number < START_TIME_FIELD; number++)
		field = strchr(field + 1, ' ');
	if (!field)
		return false;
	start->ticks = strtoull(field, NULL, 10);
	start->real_time = vp_clock_ns(CLOCK_REALTIME) - vp_clock_ns(CLOCK_BOOTTIME) +
			   start->ticks * (VP_SECOND / (uint64_t)sysconf(_SC_CLK_TCK));
	return true;
}

/* The rows of the table of sources. Only table.c and the files that define a row include this. */
#pragma once

#include "host/source/source.h"

extern const struct vp_source vp_relay_source, vp_running_agent_source, vp_deployed_agent_source,
	vp_memory_source, vp_qga_source;

/* Reports the kernel's symbols, modules and BPF programs, and notices when they change. */
#pragma once

#include "guest-agent/channel/port.h"
#include "guest-agent/kernel/kcore.h"

struct vp_kernel_watch {
	bool sent_core;
	bool polls_bpf; /* no perf event reports BPF programs */
	char uevents[32];
	struct vp_buffer parts; /* as of the last snapshot */
	struct vp_kcore kcore;	/* what the last snapshot showed to be text */
};

/* Sends a snapshot. `meanwhile` is called often, since reading kallsyms takes long. */
void vp_kernel_send(struct vp_kernel_watch *watch, struct vp_port *port,
		    void (*meanwhile)(void *context, uint64_t lines), void *context);
/* Returns true if the modules, or the BPF programs that it polls, differ from the last snapshot. */
bool vp_kernel_has_changed(struct vp_kernel_watch *watch);

/* The guests that something is known about. */
#pragma once

#include "host/guest/boot.h"

struct vp_guest {
	uint32_t pid; /* of its VMM; 0 if unknown */
	char *name;
	GArray *vcpu_tids;  /* uint32_t, by vCPU number; may be empty */
	GPtrArray *boots;   /* oldest first */
	char *route;	    /* how it was reached */
	char *problem;	    /* why names are missing, with the remedy */
	char *task_problem; /* the same, for the names of processes alone */
	struct vp_agent_cost cost;
	uint64_t event_bytes;	   /* on the wire, for switches and task events */
	struct vp_buffer kallsyms; /* of the latest snapshot, if asked for */
	int mount_fd;		   /* its --guestmount tree, or -1 */
};

struct vp_guests {
	GPtrArray *list;
	struct vp_scratch scratch;
};

/* The clock of a host recording. */
struct vp_timebase {
	bool known; /* false for perf's default clock, which nothing else can read */
	clockid_t clock;
	uint64_t reference_real, reference_clock; /* one moment on both clocks; 0 if unknown */
	uint64_t written_at;			  /* real time; 0 if unknown */
};

struct vp_guests *vp_guests_new(void);
void vp_guests_free(struct vp_guests *guests);
VP_DEFINE_FREEP(vp_guests)
struct vp_guest *vp_guests_find(const struct vp_guests *guests, uint32_t pid);
/* A NULL name gives "vm-PID". Names are made printable and distinct. */
struct vp_guest *vp_guests_add(struct vp_guests *guests, uint32_t pid, const char *name);
/* Whether the scratch file has worked so far. */
int vp_guests_check(const struct vp_guests *guests, struct vp_error *err);

void vp_guests_want_files_that_ran(const struct vp_guests *guests);
/* NULL if it has none. */
struct vp_boot *vp_guest_last_boot(const struct vp_guest *guest);
struct vp_boot *vp_guest_add_boot(struct vp_guests *guests, struct vp_guest *guest);
void vp_guest_set_problem(char **problem, const char *format, ...) VP_PRINTF(2);

/* One VM: its boots, how far in time it is known, and what stands in the way of its names. */
#pragma once

#include "common/os_release.h"
#include "host/model/boot.h"
#include "host/model/nesting.h"
#include "host/model/vm_identity.h"

/* The state of fetching a guest's kernel text, for --fetch-binaries. */
struct vp_guest_text {
	bool is_wanted;
	uint8_t status;		     /* the last vp_kernel_text_status */
	struct vp_dso_handle source; /* the connection on which to ask */
	uint64_t bytes;
};

/* The plain facts of a guest, which whoever feeds the model sets. */
struct vp_guest_info {
	uint32_t pid; /* of its VMM; 0 if unknown */
	char *name;
	char *given_name;    /* as its owner knows it, or NULL; `name` is distinct, and fits into a
				comm */
	char *uuid;	     /* from libvirt, or NULL */
	GArray *vcpu_tids;   /* uint32_t, by the VMM's index, with 0 in gaps; may be empty */
	char *source;	     /* the name of its source, or NULL */
	uint64_t stopped_at; /* when a live session saw that its VMM had gone, or 0 */
	unsigned boots_seen;
	struct vp_os_release os;
	struct vp_guest_text text;
	struct vp_agent_cost cost;
	uint64_t event_bytes;	   /* on the wire, for switches and task events */
	struct vp_buffer kallsyms; /* of the latest snapshot, if the decoder keeps that */
	int mount_fd;		   /* its --guestmount tree, or -1 */

	/* Samples can be resolved from `from`, before which it was pruned, up to `until`, the
	 * watermark. The watermark is VP_FOREVER unless more about the guest is still to come. */
	struct vp_span known;
};

enum vp_problem_kind {
	VP_PROBLEM_SYMBOLS, /* names of any kind are missing; a later one replaces an earlier */
	VP_PROBLEM_TASKS,   /* only some names are missing; several can stand together */
};

struct vp_guest;

/* Takes over `name`. The caller owns the result. */
struct vp_guest *vp_guest_new(uint32_t pid, char *name, struct vp_scratch *scratch);
void vp_guest_free(struct vp_guest *guest);

/* Returns the guest's facts, which last as long as it does. */
struct vp_guest_info *vp_guest_info(const struct vp_guest *guest);
/* Returns who a vp_guest is. The texts stay the guest's. */
struct vp_vm_identity vp_guest_identity(const void *guest);
/* Returns what is known of its nested guests, which lasts as long as it does. */
struct vp_nesting *vp_guest_nesting(const struct vp_guest *guest);
/* Returns the boots that are held, oldest first. */
const GPtrArray *vp_guest_boots(const struct vp_guest *guest);
/* Returns the newest boot that is not rejected, or NULL. */
struct vp_boot *vp_guest_last_boot(const struct vp_guest *guest);
/* Returns the one boot that can have run at that time, or NULL. Narrows `*same` to the times with
 * the same answer. */
const struct vp_boot *vp_guest_boot_at(const struct vp_guest *guest, uint64_t time,
				       struct vp_span *same);
/* Returns whether the boot with that id has not been pruned. */
bool vp_guest_holds_boot(const struct vp_guest *guest, uint64_t id);
/* Returns whether the other boots leave room to feed one that is held, or with NULL a new one. */
bool vp_guest_has_room_for(const struct vp_guest *guest, const struct vp_boot *boot);
/* These return the bytes of the symbols, and of the whole files, of all its boots. */
uint64_t vp_guest_symbol_bytes(const struct vp_guest *guest);
uint64_t vp_guest_content_bytes(const struct vp_guest *guest);

/* Returns the index of a tid in an array like `vcpu_tids`, or VP_NO_CPU. */
uint32_t vp_vcpu_index_in(const GArray *tids, uint32_t tid);

/* Adds a boot, which the guest owns. Returns NULL if there is no room for it. */
struct vp_boot *vp_guest_add_boot(struct vp_guest *guest);
/* Makes a boot that is held the newest, as when a snapshot of the VM has been restored. */
void vp_guest_resume_boot(struct vp_guest *guest, struct vp_boot *boot);
/* Frees what no query from `before` on needs. The newest boot always stays. */
void vp_guest_prune(struct vp_guest *guest, uint64_t before);

/* Notes why names are missing, with the remedy. The text is made printable. */
void vp_guest_add_problem(struct vp_guest *guest, enum vp_problem_kind kind, const char *format,
			  ...) VP_PRINTF(3);
/* Forgets its VP_PROBLEM_SYMBOLS, when symbols have come another way. */
void vp_guest_clear_problem(struct vp_guest *guest);
/* Forgets the problems with tasks, which can then be added again. */
void vp_guest_clear_task_problems(struct vp_guest *guest);
/* Returns its VP_PROBLEM_SYMBOLS, or NULL. */
const char *vp_guest_problem(const struct vp_guest *guest);
/* Returns the texts of its VP_PROBLEM_TASKS. */
const GPtrArray *vp_guest_task_problems(const struct vp_guest *guest);

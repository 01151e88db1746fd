/* What the program reports to its user besides results and errors. Code anywhere raises a
 * diagnostic, and one handler decides what becomes of it: cli/ prints it, and a test keeps it. */
#pragma once

#include "common/error.h"

#include <stddef.h>
#include <stdint.h>

enum vp_diagnostic_kind {
	VP_DIAGNOSTIC_ERROR,   /* a failure that the command goes on after; -q shows it */
	VP_DIAGNOSTIC_WARNING, /* the result lacks something */
	VP_DIAGNOSTIC_NOTE,
	VP_DIAGNOSTIC_DETAIL, /* only -v shows it */
	VP_DIAGNOSTIC_PROGRESS,
	VP_DIAGNOSTIC_PROGRESS_END,
};

/* The strings hold nothing that a terminal acts on, and last until the handler returns. */
struct vp_diagnostic {
	enum vp_diagnostic_kind kind;
	const char *subject; /* the VM, or for progress a VM or a file; NULL if there is none */
	const char *text;    /* for progress, the phase */
	uint64_t done, total;
	const char *unit;
};

typedef void (*vp_diagnostic_fn)(const struct vp_diagnostic *diagnostic, void *context);

/* Sends all later diagnostics to `handler`, or drops them if it is NULL, as at the start. The
 * handler runs in the raising thread, one call at a time, and must not raise any itself. */
void vp_diagnostic_set_handler(vp_diagnostic_fn handler, void *context);
/* Drops the later diagnostics of the calling thread, for work that would repeat them. */
void vp_diagnostic_mute_thread(void);
/* Raises a diagnostic about the VM of that name, or about none with NULL. Any thread may. */
void vp_diagnose(enum vp_diagnostic_kind kind, const char *vm, const char *format, ...)
	VP_PRINTF(3);

#define vp_complain(...) vp_diagnose(VP_DIAGNOSTIC_ERROR, NULL, __VA_ARGS__)
#define vp_warn(...) vp_diagnose(VP_DIAGNOSTIC_WARNING, NULL, __VA_ARGS__)
#define vp_note(...) vp_diagnose(VP_DIAGNOSTIC_NOTE, NULL, __VA_ARGS__)
#define vp_detail(...) vp_diagnose(VP_DIAGNOSTIC_DETAIL, NULL, __VA_ARGS__)
/* These are printed as "VM: text". */
#define vp_warn_vm(vm, ...) vp_diagnose(VP_DIAGNOSTIC_WARNING, vm, __VA_ARGS__)
#define vp_detail_vm(vm, ...) vp_diagnose(VP_DIAGNOSTIC_DETAIL, vm, __VA_ARGS__)

#define VP_UNIT_BYTES "bytes"

/* Says that work on `subject`, a VM or a file, is in `phase`, such as "fetching symbols". A subject
 * is in one phase at a time, and stays in it until the next call. `unit` is VP_UNIT_BYTES, another
 * plural such as "files", or NULL for a phase that counts nothing. A `total` of 0 is unknown. A
 * call takes about a microsecond, and the handler decides how often to show something. */
void vp_progress(const char *subject, const char *phase, uint64_t done, uint64_t total,
		 const char *unit);
/* Says that no work on `subject` is under way any more. */
void vp_progress_done(const char *subject);

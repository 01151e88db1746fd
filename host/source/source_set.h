/* The sources that are open for one VM, combined by what they give.
 *
 * Each kind of data comes from the best row that works. The set walks the table, and opens every
 * row that gives a kind which the rows before it do not. So an agent is alone, since it gives all,
 * and two lesser sources run together if each gives something that the other cannot.
 *
 * The sources that use the VM's connection share its channel and its libvirt handle. Only one of
 * them is open at a time, and the caller's thread polls it. Each source that goes through the VMM
 * is polled by a thread of its own.
 *
 * Such a source can also be started ahead of its turn, as a *fallback*, so that the kernel is named
 * while a better source is slow to answer or is lost. A better source that answers claims what it
 * gives, and a fallback that is left with nothing to give ends. A fallback whose turn comes in the
 * walk is *adopted*, and goes on like any other source.
 *
 * One thread makes all these calls. */
#pragma once

#include "host/source/source.h"

struct vp_source_set;

/* Returns an empty set, which the caller frees. `table` is vp_sources, or a test's own. The context
 * is borrowed, and its connection must be open. The set's threads call `on_poll` after each poll.
 */
struct vp_source_set *vp_source_set_new(const struct vp_source *const *table,
					const struct vp_source_context *context,
					void (*on_poll)(void *), void *listener);
/* Closes all sources, and frees the set. It accepts NULL. */
void vp_source_set_free(struct vp_source_set *set);

/* Starts the available fallbacks for what no working source gives. Returns whether any is running.
 */
bool vp_source_set_start_fallbacks(struct vp_source_set *set);
/* Adopts the running fallbacks in place of the lost sources, for the reason given. Returns whether
 * there was one. */
bool vp_source_set_adopt_fallbacks(struct vp_source_set *set, const char *why);
/* Ends the fallbacks and all threads, so that the set stores nothing more by itself. */
void vp_source_set_end_threads(struct vp_source_set *set);

/* Walks the table. Only the rows that give all of `required` are tried. It fails if none opens. */
int vp_source_set_open(struct vp_source_set *set, unsigned required, struct vp_failure *failure);
/* These make the call of the same name in each source. One that fails counts as lost. */
int vp_source_set_snapshot(struct vp_source_set *set, struct vp_failure *failure);
int vp_source_set_poll(struct vp_source_set *set, struct vp_failure *failure);
int vp_source_set_stop(struct vp_source_set *set, struct vp_failure *failure);
int vp_source_set_fetch(struct vp_source_set *set, struct vp_failure *failure);
/* Has the guest's whole state stored anew. It fails with VP_RETRY if a source has to be opened
 * again for that, and the source then counts as lost. */
int vp_source_set_renew(struct vp_source_set *set, struct vp_failure *failure);
/* Closes the lost sources. Returns what a source must give to take their place. */
unsigned vp_source_set_close_lost(struct vp_source_set *set);

/* Returns what the sources give together, without the fallbacks and the lost ones. */
unsigned vp_source_set_gives(const struct vp_source_set *set);
/* Returns how they are connected, and why no better source is. The caller frees the text. */
char *vp_source_set_describe(const struct vp_source_set *set);

/* Decides when to ask which agent for which file: hottest first, and so that each symbol table is
 * sent once. Every file is asked for, since two of one build-id can differ in their symbols, but
 * the request offers the digest of the table that the host holds for that build. */
#pragma once

#include "host/model/model.h"
#include "host/source/fetch_queue.h"

typedef void (*vp_request_fn)(const struct vp_guest *guest, const struct vp_fetch_request *request,
			      void *context);

struct vp_fetcher_setup {
	const struct vp_model *model; /* borrowed */
	uint64_t jit_interval; /* a perf map keeps growing, and is asked for again at most this
				  often */
	bool offers_digests; /* all answers go into one capture, so one copy of a table is enough */
	vp_request_fn send;
	void *context;
};

struct vp_fetcher;

/* The caller owns the result. */
struct vp_fetcher *vp_fetcher_new(const struct vp_fetcher_setup *setup);
void vp_fetcher_free(struct vp_fetcher *f);

/* Notes that code of a file ran at `time`. `heat` is added to the file's priority. */
void vp_fetcher_want(struct vp_fetcher *f, const struct vp_guest *guest, const struct vp_dso *dso,
		     uint64_t time, uint64_t heat);
/* Drops all that is wanted of a guest that is about to leave the model. */
void vp_fetcher_forget(struct vp_fetcher *f, const struct vp_guest *guest);
/* Sends the requests that are due at `now`, on the raw clock. With `is_last` no more will be
 * wanted, and the agents have stopped following. Returns how many files wait for the answer about
 * another of their build. */
size_t vp_fetcher_send(struct vp_fetcher *f, uint64_t now, bool is_last);

/* Returns whether an agent has symbols for code that ran in a file at `time`, which have not come.
 * That says whether to wait. Whether the symbols that are there may be used is up to the resolver.
 */
bool vp_fetcher_lacks(const struct vp_fetcher *f, const struct vp_dso *dso, uint64_t time);
/* Returns since when, on the raw clock, that answer is awaited; VP_FOREVER if it is not asked for.
 */
uint64_t vp_fetcher_asked_at(const struct vp_fetcher *f, const struct vp_dso *dso);

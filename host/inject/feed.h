/* How an injection keeps its model up to date while the guests are still being followed. Any of
 * these calls may change the model. */
#pragma once

#include "host/resolve/location.h"

struct vp_feed {
	/* Takes in what has come. */
	int (*poll)(struct vp_feed *feed, struct vp_error *err);
	/* Waits for more about a guest. Returns 1 if it is worth resolving a sample of that time
	 * again, and 0 once that sample's deadline has passed. */
	int (*await)(struct vp_feed *feed, const struct vp_guest *guest, uint64_t time,
		     struct vp_error *err);
	/* Returns whether a user location's file has symbols that are still to be fetched. */
	bool (*lacks_symbols)(struct vp_feed *feed, const struct vp_location *location,
			      uint64_t time);
	/* Fetches them, and waits for them up to a deadline. */
	int (*fetch)(struct vp_feed *feed, const struct vp_guest *guest,
		     const struct vp_location *location, uint64_t time, struct vp_error *err);
};

/* The network links of one namespace, with their counters and traffic control, from rtnetlink. */
#pragma once

#include "host/base/base.h"

#include <net/if.h>

/* What traffic control does to one direction of a link. */
struct vp_traffic_control {
	char kind[16];		  /* the qdisc that limits, "police", or else the root qdisc */
	char device[IF_NAMESIZE]; /* that it is attached to: the link itself, or an ifb */
	/* "root" or "ingress", as `tc qdisc del` takes it, or "filters" if that qdisc does more
	 * than limit: it is a clsact, or it redirects packets. */
	char hook[16];
	bool is_a_limit; /* it shapes, polices, delays or loses packets on purpose */
	uint64_t rate;	 /* in bytes a second, or 0 if it has none that is known */
	uint64_t delay_ns;
	uint64_t drops, backlog; /* in packets */
};

struct vp_link_direction {
	uint64_t packets, bytes, drops;
	struct vp_traffic_control control;
};

struct vp_link {
	char name[IF_NAMESIZE];
	int index;
	bool is_macvtap;
	uint32_t queue_length;
	struct vp_link_direction sent, received; /* as the host counts them */
};

struct vp_links;

/* Opens a socket in the network namespace of a process. Returns NULL if that is refused. The caller
 * frees the result; vp_links_free() accepts NULL. */
struct vp_links *vp_links_new(uint32_t pid);
void vp_links_free(struct vp_links *links);
/* Dumps all links and all qdiscs. If that fails, no link is known until the next call. */
void vp_links_update(struct vp_links *links);
/* Returns the index of the link with that name, or 0. */
int vp_links_index(const struct vp_links *links, const char *name);
/* Gives a link as of the last update, and asks the kernel for its classes and filters if it can
 * have any. Returns false if there is no such link. */
bool vp_links_get(struct vp_links *links, int index, struct vp_link *out);

struct nlmsghdr;

/* Adds to `control` what a message about a qdisc or a filter says of a limit. Returns the index of
 * the link to which a filter redirects packets, or 0. */
int vp_traffic_control_parse(struct nlmsghdr *message, struct vp_traffic_control *control);

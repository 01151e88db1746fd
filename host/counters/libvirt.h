/* Asks libvirt about the VMs that are polled, for the readers of the slower paces. */
#pragma once

#include "host/counters/reader.h"

/* What is kept of one domain from one poll to the next. */
struct vp_domain_state;

/* `pod_socket` is the socket of a libvirt in a pod, which is duplicated, or -1. The caller owns the
 * result; vp_domain_state_free() accepts NULL. */
struct vp_domain_state *vp_domain_state_new(const char *uri, const char *uuid, int pod_socket);
void vp_domain_state_free(struct vp_domain_state *domain);
/* Fills in libvirt's part of a VM from the last answer, for a `domain` that may be NULL. That part
 * is valid until the next question. */
void vp_domain_state_describe(const struct vp_domain_state *domain, struct vp_polled_vm *vm);

/* The connections, one for each daemon. */
struct vp_libvirt_links;

/* The caller owns the result. Freeing it waits for no daemon. */
struct vp_libvirt_links *vp_libvirt_links_new(void);
void vp_libvirt_links_free(struct vp_libvirt_links *links);
/* Asks all daemons at once about their vp_domain_state items, and waits for a limited time. */
void vp_libvirt_links_ask(struct vp_libvirt_links *links, const GPtrArray *domains);

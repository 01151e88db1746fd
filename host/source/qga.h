/* The QEMU guest agent's protocol, through libvirt or straight on its socket. Replies are
 * untrusted. */
#pragma once

#include "host/base/json.h"
#include "host/source/channel.h"

struct vp_qga;

/* A socket is connected at the first command, and held until vp_qga_release(). */
struct vp_qga *vp_qga_on_socket(const char *path, uint64_t timeout_ns);
struct vp_qga *vp_qga_on_domain(const struct vp_domain *d, uint64_t timeout_ns);
/* Takes over a channel that is connected already. */
struct vp_qga *vp_qga_on_channel(struct vp_channel *channel, uint64_t timeout_ns);
/* Others, such as backups, need the socket too. */
void vp_qga_release(struct vp_qga *qga);
void vp_qga_free(struct vp_qga *qga);
VP_DEFINE_FREEP(vp_qga)
uint64_t vp_qga_timeout(const struct vp_qga *qga);

/* Takes over `arguments`, which may be NULL, as may `result`. Fails with -EACCES for a command that
 * the guest blocks, -EREMOTEIO for one that failed in it, and otherwise if it did not answer. */
int vp_qga_execute(struct vp_qga *qga, const char *command, json_object *arguments,
		   json_object **result, struct vp_error *err);
/* Asks what is allowed. */
int vp_qga_greet(struct vp_qga *qga, struct vp_error *err);
/* After vp_qga_greet(). Fails with -EACCES, naming those of the NULL-ended list that are blocked.
 */
int vp_qga_require(const struct vp_qga *qga, const char *const *commands, struct vp_error *err);

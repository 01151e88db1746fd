/* The QEMU guest agent's protocol, through libvirt or straight on its socket. Replies are
 * untrusted.
 *
 * A command fails with VP_DEGRADE if it ran in the guest and failed there, with VP_RETRY if it got
 * no answer or the guest is frozen, with VP_DROP if it is blocked or the reply is too large, and
 * with VP_DISCARD if the reply is malformed. */
#pragma once

#include "host/base/json.h"
#include "host/source/transport.h"
#include "host/source/watchdog.h"

struct vp_qga;

/* Returns a client that connects at the first command, and holds the socket until it is released.
 * In a long run of commands it lets others take a turn each second. The watchdog bounds its waits.
 * It and the socket must outlive the client. */
struct vp_qga *vp_qga_on_socket(const struct vp_socket *socket, struct vp_watchdog *watchdog);
/* Returns a client that goes through libvirt. `d` must outlive it. */
struct vp_qga *vp_qga_on_domain(const struct vp_domain *d, struct vp_watchdog *watchdog);
/* Returns a client that takes over a transport which is connected already. */
struct vp_qga *vp_qga_on_transport(struct vp_transport *transport, struct vp_watchdog *watchdog);
/* Gives up any command that is under way, and frees the socket for others, such as backups. */
void vp_qga_release(struct vp_qga *qga);
/* Returns true while the client keeps others from the socket. */
bool vp_qga_holds_socket(const struct vp_qga *qga);
/* Frees the client, which may be NULL. */
void vp_qga_free(struct vp_qga *qga);
VP_DEFINE_FREEP(vp_qga)
/* Returns how often the client has asked for a file to be opened, which qemu-ga logs. */
uint64_t vp_qga_opens(const struct vp_qga *qga);
/* Returns the client's watchdog. */
struct vp_watchdog *vp_qga_watchdog(const struct vp_qga *qga);

/* Sends a command without waiting for its reply. It takes over `arguments`, which may be NULL.
 * `command` is a literal. */
int vp_qga_send(struct vp_qga *qga, const char *command, json_object *arguments,
		struct vp_failure *failure);
/* Returns 1 when the reply has come, and 0 if it has not by `deadline`. The caller owns `*result`,
 * unless `result` is NULL. */
int vp_qga_receive(struct vp_qga *qga, uint64_t deadline, json_object **result,
		   struct vp_failure *failure);
/* Sends a command, and waits for its reply for as long as the watchdog's present phase allows. */
int vp_qga_execute(struct vp_qga *qga, const char *command, json_object *arguments,
		   json_object **result, struct vp_failure *failure);
/* Does the same, and waits out a short freeze of the guest's filesystems. */
int vp_qga_execute_when_thawed(struct vp_qga *qga, const char *command, json_object *arguments,
			       json_object **result, struct vp_failure *failure);

/* Asks what is allowed, and releases the socket. It waits out a short freeze of the guest's
 * filesystems, during which qemu-ga refuses nearly everything, and fails with VP_DROP for a Windows
 * guest. */
int vp_qga_greet(struct vp_qga *qga, struct vp_failure *failure);
/* Fails with VP_DEGRADE if the greeting showed any of a NULL-ended list to be blocked. */
int vp_qga_require(const struct vp_qga *qga, const char *const *commands,
		   struct vp_failure *failure);
/* Returns a copy of the ID in the guest's os-release, such as "rhel", or NULL. */
char *vp_qga_system(struct vp_qga *qga);

/* Serves one guest of a `top` or `monitor` to the other runs of the same user.
 *
 * An agent serves one host program, so a second run connects to a unix socket beside the VM's lock,
 * and says what it wants. The relay sits between the VM's sources and the capture. It copies each
 * frame to its clients, and passes their requests for files on. docs/protocol.md has the messages.
 *
 * A client that wants no more than the owner first gets what the capture holds, and the guest
 * notices nothing. For a client that wants more, such as stacks, the guest's session is renewed
 * with the wants of all, and the client begins at that WELCOME. The owner's capture still gets only
 * what the owner wants. When that client leaves, the session is renewed again.
 *
 * Nothing here waits for a client. What a socket does not take waits in a bounded backlog, and a
 * client that stops reading is dropped. The main loop serves the sockets, and the sources' threads
 * add the frames. */
#pragma once

#include "host/capture/file.h"
#include "host/source/fetch_queue.h"
#include "host/source/wants.h"

enum vp_relay_message {
	VP_RELAY_JOIN = 0x9001,
	VP_RELAY_FETCH,
	VP_RELAY_ALIVE,
};

enum vp_relay_join_flags {
	VP_JOIN_TASKS = 1,
	VP_JOIN_BINARIES = 2,
	VP_JOIN_NO_HISTORY = 4, /* the client has seen some of it, and must not go back in time */
};

#define VP_RELAY_ALIVE_INTERVAL VP_SECOND
/* A client is dropped once it has read nothing for this long, or is this far behind. */
#define VP_RELAY_STALL_LIMIT (10 * VP_SECOND)
#define VP_RELAY_BACKLOG_LIMIT (64 * (size_t)VP_FRAME_MAX)

/* The pointers are borrowed. */
struct vp_relay_setup {
	struct vp_capture *capture; /* which holds no other VM */
	uint32_t vm;
	struct vp_wants wants; /* the owner's */
	struct vp_fetch_queue *fetches;
	int wake_fd; /* an eventfd that is signalled for a request or a renewal */
};

struct vp_relay;

/* Returns a relay that does not listen yet. The main thread makes it and frees it, and frees it
 * only when no thread stores frames of the VM any more. vp_relay_free() accepts NULL. */
struct vp_relay *vp_relay_new(const struct vp_relay_setup *setup);
void vp_relay_free(struct vp_relay *relay);

/* Any thread may call the rest. This one accepts clients on a borrowed socket, in place of the one
 * before. With -1 it stops that, and hangs up on all clients. */
void vp_relay_listen(struct vp_relay *relay, int listener);
/* Does all that can be done for the clients without waiting. The main loop calls this by itself. */
void vp_relay_serve(struct vp_relay *relay, uint64_t now);
/* Returns what the owner and its clients want of the guest's present session. */
struct vp_wants vp_relay_wants(struct vp_relay *relay);
/* Returns true once for each time that the guest's session has to be renewed. */
bool vp_relay_take_renewal(struct vp_relay *relay);

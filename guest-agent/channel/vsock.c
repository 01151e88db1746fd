#include "guest-agent/channel/vsock.h"

#include "common/cleanup.h"
#include "common/protocol.h"

#include <sys/socket.h>
/* <linux/vm_sockets.h> needs the headers above. */
#include <linux/vm_sockets.h>

#define BACKLOG 64 /* so that clients which will be refused do not crowd out the host */

int vp_vsock_listen(uint32_t port, struct vp_error *err)
{
	VP_AUTO(vp_closep) int fd = socket(AF_VSOCK, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
	if (fd < 0)
		return vp_error_errno(
			err, "cannot use vsock (load the module vmw_vsock_virtio_transport)");
	const struct sockaddr_vm address = { .svm_family = AF_VSOCK,
					     .svm_cid = VMADDR_CID_ANY,
					     .svm_port = port };
	if (bind(fd, (const struct sockaddr *)&address, sizeof(address)) < 0 ||
	    listen(fd, BACKLOG) < 0)
		return vp_error_errno(err, "cannot listen on vsock port %u (%s)", port,
				      errno == EADDRINUSE ? "another program has it"
							  : "it takes root");
	return vp_take_fd(&fd);
}

bool vp_vsock_admits(enum vp_vsock_kind kind, uint32_t cid, uint32_t port)
{
	return cid == VMADDR_CID_HOST &&
	       (kind == VP_VSOCK_HYBRID || port <= VP_VSOCK_LAST_PRIVILEGED);
}

int vp_vsock_accept(int listener, enum vp_vsock_kind kind)
{
	struct sockaddr_vm peer = { 0 };
	VP_AUTO(vp_closep)
	int fd = accept4(listener, (struct sockaddr *)&peer, &(socklen_t){ sizeof(peer) },
			 SOCK_CLOEXEC | SOCK_NONBLOCK);
	return fd >= 0 && vp_vsock_admits(kind, peer.svm_cid, peer.svm_port) ? vp_take_fd(&fd) : -1;
}

/* Connects to an agent on vsock: through the host's kernel, or through the VMM's unix socket. */
#include "common/protocol.h"
#include "host/base/unix_socket.h"
#include "host/source/transport.h"

#include <poll.h>
#include <sys/socket.h>
/* This needs the above. */
#include <linux/vm_sockets.h>

#define FIRST_OWN_PORT 512
#define CONNECT_SECONDS 3600 /* the watchdog is what ends the wait */
#define ANSWER_MAX 32

static int await(int fd, short events, struct vp_watchdog *watchdog, struct vp_failure *failure)
{
	do
		VP_TRY(vp_watchdog_check(watchdog, failure));
	while (!vp_wait_for_fd(fd, events, vp_now() + VP_WATCHDOG_TICK, -1));
	return 0;
}

static int nobody_listens(const struct vp_vsock *vsock, const char *why, struct vp_failure *failure)
{
	g_autofree char *place =
		vsock->path ? g_strdup(vsock->path) : g_strdup_printf("CID %u", vsock->cid);
	return vp_fail(failure, VP_RETRY,
		       "no agent listens on vsock port %u of %s (%s). In the guest, run: "
		       "virt-perf-agent --%svsock=%u",
		       vsock->port, place, why, vsock->path ? "hybrid-" : "", vsock->port);
}

/* A vsock port has no permissions. The agent knows root by the port that it comes from. */
static int bind_privileged(int fd, struct vp_failure *failure)
{
	struct sockaddr_vm own = { .svm_family = AF_VSOCK, .svm_cid = VMADDR_CID_ANY };
	for (own.svm_port = VP_VSOCK_LAST_PRIVILEGED; own.svm_port >= FIRST_OWN_PORT;
	     own.svm_port--) {
		if (bind(fd, (struct sockaddr *)&own, sizeof(own)) == 0)
			return 0;
		if (errno != EADDRINUSE)
			break;
	}
	return vp_fail(
		failure, VP_DEGRADE,
		"cannot bind a privileged vsock port: %s. The agent serves only root; use sudo",
		g_strerror(errno));
}

static int connect_through_kernel(const struct vp_vsock *vsock, struct vp_watchdog *watchdog,
				  struct vp_failure *failure)
{
	VP_AUTO(vp_closep) int fd = socket(AF_VSOCK, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
	if (fd < 0)
		return vp_fail(failure, VP_DEGRADE,
			       "this host has no vsock: %s; load the module vhost_vsock",
			       g_strerror(errno));
	VP_TRY(bind_privileged(fd, failure));
	/* The kernel's own two seconds are too few for an overloaded guest. */
	const struct timeval limit = { .tv_sec = CONNECT_SECONDS };
	setsockopt(fd, AF_VSOCK, SO_VM_SOCKETS_CONNECT_TIMEOUT, &limit, sizeof(limit));
	const struct sockaddr_vm guest = { .svm_family = AF_VSOCK,
					   .svm_cid = vsock->cid,
					   .svm_port = vsock->port };
	int error = connect(fd, (const struct sockaddr *)&guest, sizeof(guest)) < 0 ? errno : 0;
	if (error == EINPROGRESS) {
		VP_TRY(await(fd, POLLOUT, watchdog, failure));
		getsockopt(fd, SOL_SOCKET, SO_ERROR, &error, &(socklen_t){ sizeof(error) });
	}
	return error ? nobody_listens(vsock, g_strerror(error), failure) : vp_take_fd(&fd);
}

/* Firecracker's handshake, which Cloud Hypervisor shares. */
static int connect_through_vmm(const struct vp_vsock *vsock, struct vp_watchdog *watchdog,
			       struct vp_failure *failure)
{
	VP_AUTO(vp_closep) int fd = vp_socket_connect(vsock->path, &failure->error);
	if (fd < 0)
		return vp_failure_set(failure, VP_RETRY);
	g_autofree char *request = g_strdup_printf("CONNECT %u\n", vsock->port);
	if (send(fd, request, strlen(request), MSG_NOSIGNAL) < 0)
		return nobody_listens(vsock, g_strerror(errno), failure);
	/* A byte at a time, since what follows the line is the guest's. */
	char answer[ANSWER_MAX + 1] = "";
	for (size_t len = 0; len < ANSWER_MAX && !strchr(answer, '\n'); len++) {
		VP_TRY(await(fd, POLLIN, watchdog, failure));
		if (recv(fd, answer + len, 1, 0) != 1)
			return nobody_listens(vsock, "the VMM hung up", failure);
	}
	if (!g_str_has_prefix(answer, "OK ") || !strchr(answer, '\n'))
		return vp_fail(
			failure, VP_DEGRADE,
			"%s does not answer as a VMM's vsock does. Give Firecracker's uds_path, "
			"or the socket in Cloud Hypervisor's --vsock",
			vsock->path);
	return vp_take_fd(&fd);
}

int vp_transport_open_vsock(const struct vp_vsock *vsock, struct vp_watchdog *watchdog,
			    struct vp_transport **out, struct vp_failure *failure)
{
	int fd = vsock->path ? connect_through_vmm(vsock, watchdog, failure)
			     : connect_through_kernel(vsock, watchdog, failure);
	VP_TRY(fd);
	*out = vp_transport_on_socket(fd);
	return 0;
}

#include "host/vm/vsock.h"

#include "common/protocol.h"
#include "host/base/unix_socket.h"
#include "host/vm/command_line.h"
#include "host/vm/process.h"

#define FIRST_GUEST_CID 3

static bool is_number(const char *text)
{
	return *text && !text[strspn(text, "0123456789")];
}

int vp_vsock_parse(const char *address, struct vp_vsock **out, struct vp_error *err)
{
	const char *colon = strrchr(address, ':');
	bool has_port = colon && is_number(colon + 1) && access(address, F_OK) < 0;
	g_autofree char *place =
		g_strndup(address, has_port ? (size_t)(colon - address) : strlen(address));
	guint64 port = VP_VSOCK_PORT, cid = 0;
	if (has_port &&
	    !g_ascii_string_to_unsigned(colon + 1, 10, 1, VP_VSOCK_LAST_PRIVILEGED, &port, NULL))
		return vp_error_set(err, EINVAL,
				    "--vsock %s: the port must be from 1 to %d, since any user of "
				    "the guest can listen on a higher one",
				    address, VP_VSOCK_LAST_PRIVILEGED);
	if (is_number(place) &&
	    !g_ascii_string_to_unsigned(place, 10, FIRST_GUEST_CID, UINT32_MAX - 1, &cid, NULL))
		return vp_error_set(err, EINVAL, "--vsock %s: a guest's CID is from %d to %u",
				    address, FIRST_GUEST_CID, UINT32_MAX - 1);
	*out = g_new(struct vp_vsock, 1);
	**out = (struct vp_vsock){ cid ? NULL : g_steal_pointer(&place), (uint32_t)cid,
				   (uint32_t)port };
	return 0;
}

void vp_vsock_free(struct vp_vsock *vsock)
{
	if (vsock)
		g_free(vsock->path);
	g_free(vsock);
}

uint32_t vp_vsock_owner(const struct vp_vsock *vsock)
{
	if (vsock->path)
		return vp_socket_owner(vsock->path);
	/* The kernel does not say who has a CID. Anyone can fake a command line, so one counts only
	 * if no other process claims the CID. */
	g_autoptr(GArray) all = vp_processes();
	uint32_t found = 0;
	for (guint i = 0; i < all->len; i++) {
		uint32_t pid = g_array_index(all, uint32_t, i);
		g_auto(GStrv) words = vp_command_line_read(pid);
		if (!vp_command_line_has_cid(words, vsock->cid) ||
		    !vp_process_descriptors(pid, "*/vhost-vsock"))
			continue;
		if (found)
			return 0;
		found = pid;
	}
	return found;
}

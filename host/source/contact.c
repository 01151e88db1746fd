#include "host/source/contact.h"

#include "common/protocol.h"
#include "host/base/unix_socket.h"
#include "host/source/deploy.h"
#include "host/source/qga_commands.h"

#include <signal.h>
#include <sys/stat.h>

#define INSTALL_REMEDY "install the package virt-perf-agent in the guest; see 'virt-perf doctor'"

static int take_lock(struct vp_contact *c, struct vp_error *err)
{
	const struct vp_vm *vm = c->vm;
	struct stat st = { 0 };
	if (!vm->uuid)
		stat(vm->socket ? vm->socket : vm->qga_socket, &st);
	g_autofree char *name =
		vm->uuid ? g_strdup(vm->uuid)
			 : g_strdup_printf("%ju-%ju", (uintmax_t)st.st_dev, (uintmax_t)st.st_ino);
	c->lock = vp_lock_name(name);
	return c->lock == -EBUSY ? vp_error_set(err, EBUSY,
						"it is busy: another virt-perf is at work on it; "
						"try again when that has ended")
				 : 0;
}

int vp_contact_open(struct vp_contact *c, struct vp_domain_facts *facts, struct vp_error *err)
{
	const struct vp_vm *vm = c->vm;
	*facts = (struct vp_domain_facts){ 0 };
	VP_TRY(take_lock(c, err));
	if (vm->uuid) {
		VP_TRY(vp_domain_connect(&c->domain, vm->uri, vm->uuid, err));
		VP_TRY(vp_domain_inspect(c->domain.domain, facts, err));
		if (vp_domain_is_migrating(&c->domain))
			return vp_error_set(err, EBUSY,
					    "it is migrating or being saved, and is skipped; try "
					    "again afterwards");
		if (facts->paused)
			return vp_error_set(err, EAGAIN,
					    "it is paused; resume it with: virsh resume %s",
					    vm->name);
	}
	facts->agent = vm->socket ? VP_CHANNEL_OPEN : facts->agent;
	facts->qga = vm->qga_socket ? VP_CHANNEL_OPEN : facts->qga;
	return 0;
}

static int open_channel(const struct vp_contact *c, struct vp_channel **channel,
			struct vp_error *err)
{
	if (c->vm->socket)
		return vp_channel_open_socket(c->vm->socket, channel, err);
	int r = vp_channel_open_domain(&c->domain, channel, err);
	if (r == 0 || !c->vm->pid_is_local || !strstr(err->message, "lock file"))
		return r;
	/* libvirt wants a file in /var/lock, which a session daemon may be unable to write. */
	g_autofree char *path = vp_domain_channel_path(&c->domain);
	struct vp_error ignored;
	return path && vp_channel_open_socket(path, channel, &ignored) == 0 ? 0 : r;
}

int vp_contact_greet_agent(struct vp_contact *c, uint64_t limit_ns, struct vp_error *err)
{
	struct vp_channel *channel = NULL;
	VP_TRY(open_channel(c, &channel, err));
	c->conversation = vp_conversation_new(channel, &c->setup);
	int r = vp_conversation_greet(c->conversation, limit_ns, err);
	if (r < 0)
		g_clear_pointer(&c->conversation, vp_conversation_free);
	if (r == -ETIMEDOUT)
		return vp_error_set(err, ETIMEDOUT,
				    "no agent answers on %s. Start virt-perf-agent in the guest, "
				    "and see that no other "
				    "program holds the channel",
				    c->vm->socket ? c->vm->socket : "its channel");
	return r;
}

int vp_contact_greet_qga(struct vp_contact *c, const struct vp_domain_facts *facts,
			 struct vp_error *err)
{
	if (facts->qga == VP_CHANNEL_ABSENT)
		return vp_error_set(err, ENODEV,
				    "it has no agent and no qemu-ga channel; 'virt-perf doctor "
				    "--vm %s' shows how to add one",
				    c->vm->name);
	if (facts->qga == VP_CHANNEL_CLOSED)
		return vp_error_set(err, ENODEV,
				    "qemu-ga does not run in it. Wait if it is booting, else "
				    "install and start qemu-guest-agent there");
	c->qga = c->vm->qga_socket ? vp_qga_on_socket(c->vm->qga_socket, c->setup.timeout)
				   : vp_qga_on_domain(&c->domain, c->setup.timeout);
	VP_TRY(vp_qga_greet(c->qga, err));
	return vp_qga_is_windows(c->qga)
		       ? vp_error_set(err, ENOTSUP,
				      "it runs Windows, and only Linux guests can be named")
		       : 0;
}

static int reached(struct vp_contact *c, const char *route)
{
	c->route = g_strdup(route);
	return 0;
}

static int bring_agent(struct vp_contact *c, const struct vp_domain_facts *facts,
		       struct vp_error *err)
{
	if (!c->may_deploy)
		return vp_error_set(err, EPERM, "--no-deploy was given");
	if (facts->agent == VP_CHANNEL_UNUSABLE)
		return vp_error_set(err, ENOTSUP,
				    "its channel " VP_CHANNEL_NAME " is not of type unix");
	if (facts->agent == VP_CHANNEL_ABSENT && !c->vm->uuid)
		return vp_error_set(err, ENODEV,
				    "an agent would need a channel, given with --socket");
	if (facts->agent == VP_CHANNEL_ABSENT) {
		c->plugged = true; /* also if the answer gets lost */
		VP_TRY(vp_domain_plug_channel(&c->domain, err));
	}
	int r = vp_qga_require(c->qga, vp_qga_deploying, err);
	r = r < 0 ? r : vp_agent_deploy(c->qga, err);
	vp_qga_release(c->qga);
	if (r == 0) {
		VP_TRY(vp_contact_greet_agent(c, c->setup.timeout, err));
		return reached(c, "an agent deployed by qemu-ga");
	}
	/* A guest that has the package starts its agent when the port appears. */
	struct vp_error ignored;
	if (c->plugged && r != -EINTR &&
	    vp_contact_greet_agent(c, c->setup.timeout / 4, &ignored) == 0)
		return reached(c, "its installed agent, on a hot-plugged channel");
	return r;
}

static void unplug(struct vp_contact *c)
{
	struct vp_error err;
	int r = 0;
	/* libvirtd may be restarting. */
	for (uint64_t deadline = vp_now() + c->setup.timeout; c->plugged; g_usleep(200000)) {
		r = vp_domain_connect(&c->domain, c->vm->uri, c->vm->uuid, &err);
		r = r < 0 ? r : vp_domain_unplug_channel(&c->domain, c->setup.timeout, &err);
		if (r == 0 || r == -ENOENT || vp_now() > deadline)
			break;
	}
	if (r < 0 && r != -ENOENT)
		vp_warn("%s: %s. The next run removes it, as does: virsh detach-device-alias "
			"%s " VP_CHANNEL_ALIAS " --live",
			c->vm->name, err.message, c->vm->name);
	c->plugged = false;
}

static int fall_back_to_files(struct vp_contact *c, const char *why_no_agent, struct vp_error *err)
{
	unplug(c);
	if (vp_qga_require(c->qga, vp_qga_reading, err) < 0) {
		struct vp_error why_no_files = *err;
		return vp_error_set(err, EACCES,
				    "no agent could be started (%.300s) and no file read (%.300s). "
				    "Allow these commands, or " INSTALL_REMEDY,
				    why_no_agent, why_no_files.message);
	}
	c->route = g_strdup_printf("qemu-ga alone, for kernel names only (%s)", why_no_agent);
	return 0;
}

int vp_contact_reach(struct vp_contact *c, struct vp_error *err)
{
	struct vp_domain_facts facts;
	bool chosen = c->vm->role == VP_VM_CHOSEN;
	if (!chosen && c->vm->facts.agent != VP_CHANNEL_OPEN)
		return -ENOENT;
	VP_TRY(vp_contact_open(c, &facts, err));
	/* The lock is ours, so the run that plugged this in was killed. Its agent ends with the
	 * port. */
	if (chosen && facts.agent_channel_is_ours) {
		c->plugged = true;
		unplug(c);
		facts.agent = VP_CHANNEL_ABSENT;
	}
	bool has_other_way = chosen && facts.qga == VP_CHANNEL_OPEN;
	if (facts.agent == VP_CHANNEL_OPEN) {
		int r = vp_contact_greet_agent(
			c, c->setup.timeout / (has_other_way && c->vm->socket ? 4 : 1), err);
		if (r == 0)
			return reached(c, "its running agent");
		if (!has_other_way || (r != -ETIMEDOUT && r != -EIO))
			return r;
	}
	if (!chosen)
		return -ENOENT;
	VP_TRY(vp_contact_greet_qga(c, &facts, err));
	struct vp_error why;
	int r = bring_agent(c, &facts, &why);
	if (r == -EINTR)
		return vp_error_set(err, EINTR, "%s", why.message);
	return r == 0 ? 0 : fall_back_to_files(c, why.message, err);
}

int vp_contact_reconnect(struct vp_contact *c, struct vp_error *err)
{
	struct vp_domain_facts facts;
	g_clear_pointer(&c->conversation, vp_conversation_free);
	if (c->vm->uuid) {
		VP_TRY(vp_domain_connect(&c->domain, c->vm->uri, c->vm->uuid, err));
		VP_TRY(vp_domain_inspect(c->domain.domain, &facts, err));
	}
	/* Another process under the same name is another VM, whose symbols must not go to this one.
	 */
	if (c->vm->pid_is_local && kill((pid_t)c->vm->pid, 0) < 0 && errno == ESRCH)
		return vp_error_set(err, ENOENT, "the VM has stopped");
	return vp_contact_greet_agent(c, c->setup.timeout / 4, err);
}

void vp_contact_leave(struct vp_contact *c)
{
	g_clear_pointer(&c->conversation, vp_conversation_free);
	g_clear_pointer(&c->qga, vp_qga_free);
	g_clear_pointer(&c->route, g_free);
	unplug(c);
	vp_domain_disconnect(&c->domain);
	vp_closep(&c->lock);
}

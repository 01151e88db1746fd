#include "host/source/connection.h"

#include "host/vm/lock.h"

#include <signal.h>

#define UNPLUG_RETRY_US 200000

struct vp_connection {
	const struct vp_vm *vm;
	struct vp_watchdog *watchdog;
	struct vp_vm_lock *lock;
	struct vp_domain domain;
	struct vp_domain_facts facts;
	struct vp_qga *qga;
	bool serves, plugged, is_relayed;
};

static int vm_is_gone(const struct vp_connection *c, struct vp_failure *failure)
{
	return vp_fail(failure, VP_DROP,
		       "it stopped, was saved or migrated away; what it had sent by then is used%s",
		       c->plugged ? ". If it lives on, so does the hot-plugged channel, until the "
				    "next run removes it"
				  : "");
}

static int inspect(struct vp_connection *c, struct vp_error *err)
{
	VP_TRY(vp_domain_connect(&c->domain, c->vm->uri, c->vm->uuid, err));
	VP_TRY(vp_domain_inspect(c->domain.domain, &c->facts, err));
	/* A channel that this run has plugged is no leftover. */
	c->facts.agent_channel_is_ours &= !c->plugged;
	return 0;
}

static enum vp_domain_job inspect_jobs(struct vp_connection *c)
{
	enum vp_domain_job job = vp_domain_job(&c->domain);
	c->facts.has_job = job != VP_JOB_NONE ||
			   (c->facts.under_apparmor && vp_domain_has_block_job(&c->domain));
	return job;
}

static int lock_or_find_owner(struct vp_connection *c, struct vp_error *err)
{
	int r = vp_vm_lock(c->vm, c->serves, &c->lock, err);
	c->is_relayed = r < 0;
	return r < 0 && vp_vm_is_served(c->vm) ? 0 : r;
}

bool vp_connection_is_relayed(const struct vp_connection *c)
{
	return c->is_relayed;
}

int vp_connection_listener(const struct vp_connection *c)
{
	return vp_vm_lock_listener(c->lock);
}

int vp_connection_refresh(struct vp_connection *c, struct vp_failure *failure)
{
	if (c->is_relayed && lock_or_find_owner(c, &failure->error) < 0)
		return vp_failure_set(failure, VP_RETRY);
	int r = c->vm->uuid ? inspect(c, &failure->error) : 0;
	/* Another process under the same name is another VM, whose symbols must not go to this one.
	 */
	if (r == -ENOENT ||
	    (c->vm->pid_is_local && kill((pid_t)c->vm->pid, 0) < 0 && errno == ESRCH))
		return vm_is_gone(c, failure);
	return r < 0 ? vp_failure_set(failure, VP_RETRY) : 0;
}

int vp_connection_check_jobs(struct vp_connection *c, struct vp_failure *failure)
{
	if (!c->vm->uuid || c->is_relayed || inspect_jobs(c) != VP_JOB_MIGRATION)
		return 0;
	return vp_fail(failure, VP_RETRY,
		       "it is migrating or being saved, and is skipped; try again afterwards");
}

static int open_connection(struct vp_connection *c, bool may_be_paused, struct vp_failure *failure)
{
	if (lock_or_find_owner(c, &failure->error) < 0)
		return vp_failure_set(failure, VP_DROP);
	if (!c->vm->uuid || c->is_relayed)
		return 0;
	vp_watchdog_begin(c->watchdog, "waiting for libvirt", 1);
	if (inspect(c, &failure->error) < 0)
		return vp_failure_set(failure, VP_DROP);
	if (vp_connection_check_jobs(c, failure) < 0)
		return vp_failure_set(failure, VP_DROP);
	return c->facts.paused && !may_be_paused ? vp_fail(failure, VP_DROP, VP_PAUSED, c->vm->name)
						 : 0;
}

int vp_connection_open(const struct vp_vm *vm, struct vp_watchdog *watchdog, bool may_be_paused,
		       bool serves, struct vp_connection **out, struct vp_failure *failure)
{
	struct vp_connection *c = g_new(struct vp_connection, 1);
	*c = (struct vp_connection){ .vm = vm, .watchdog = watchdog, .serves = serves };
	int r = open_connection(c, may_be_paused, failure);
	if (r < 0)
		vp_connection_close(c);
	else
		*out = c;
	return r;
}

const struct vp_domain_facts *vp_connection_facts(const struct vp_connection *c)
{
	return &c->facts;
}

int vp_connection_plug(struct vp_connection *c, struct vp_failure *failure)
{
	vp_watchdog_begin(c->watchdog, "hot-plugging a channel", 1);
	c->plugged = true; /* also if the answer gets lost */
	if (vp_domain_plug_channel(&c->domain, &failure->error) == 0) {
		c->facts.agent = VP_CHANNEL_CLOSED;
		return 0;
	}
	/* Another user's run may have been quicker, and its channel is not this run's to remove. */
	c->plugged = !vp_transport_domain_is_taken(&c->domain);
	return vp_failure_set(failure, VP_DEGRADE);
}

/* A backup may have begun since the channel was plugged. */
static int try_unplug(struct vp_connection *c, struct vp_failure *failure)
{
	int r = inspect(c, &failure->error);
	if (r == -ENOENT || (r == 0 && c->facts.agent == VP_CHANNEL_ABSENT))
		return 0;
	if (r < 0)
		return vp_failure_set(failure, VP_RETRY);
	if (c->facts.under_apparmor)
		inspect_jobs(c);
	const char *hazard = vp_domain_unplug_hazard(&c->facts);
	if (hazard)
		return vp_fail(failure, VP_DROP,
			       "the hot-plugged channel stays, since %s. It does no harm, and goes "
			       "when the VM stops",
			       hazard);
	r = vp_domain_unplug_channel(&c->domain, vp_watchdog_timeout(c->watchdog), &failure->error);
	return r < 0 ? vp_failure_set(failure, VP_RETRY) : 0;
}

static void unplug(struct vp_connection *c)
{
	struct vp_failure failure, ignored;
	vp_watchdog_begin(c->watchdog, "removing the hot-plugged channel", 1);
	int r;
	/* libvirtd may be restarting, and nothing signals that it is back. */
	while ((r = try_unplug(c, &failure)) < 0 && failure.recovery == VP_RETRY &&
	       vp_watchdog_check_silence(c->watchdog, &ignored) == 0)
		g_usleep(UNPLUG_RETRY_US);
	if (r == 0) {
		c->plugged = false;
		c->facts.agent = VP_CHANNEL_ABSENT;
	} else if (failure.recovery == VP_DROP) {
		vp_warn_vm(c->vm->name, "%s", failure.error.message);
	} else {
		vp_warn_vm(c->vm->name,
			   "%s. The next run removes it, as does: virsh detach-device-alias "
			   "%s " VP_CHANNEL_ALIAS " --live",
			   failure.error.message, c->vm->name);
	}
}

int vp_connection_clear_leftovers(struct vp_connection *c, struct vp_failure *failure)
{
	if (!c->facts.agent_channel_is_ours || c->facts.paused)
		return 0;
	if (vp_transport_domain_is_taken(&c->domain))
		return vp_fail(failure, VP_DROP,
			       "it is busy: another virt-perf is at work on it; try again when "
			       "that has ended");
	c->plugged = true;
	c->facts.agent_channel_is_ours = false;
	/* An agent that is still there ends with the port. */
	if (!vp_domain_unplug_hazard(&c->facts))
		unplug(c);
	return 0;
}

int vp_connection_open_transport(struct vp_connection *c, struct vp_transport **out,
				 struct vp_failure *failure)
{
	if (c->vm->socket)
		return vp_transport_open_socket(c->vm->socket, out, failure);
	int r = vp_transport_open_domain(&c->domain, out, failure);
	if (r == 0 || failure->recovery != VP_DEGRADE || !c->vm->pid_is_local)
		return r;
	/* libvirt wants a file in /var/lock, which a session daemon may be unable to write. */
	g_autofree char *path = vp_domain_channel_path(&c->domain);
	bool in_pod = c->vm->pod_daemon >= 0;
	const struct vp_socket socket = { path, in_pod ? VP_LISTENER_POD : VP_LISTENER_ANY,
					  c->vm->pid };
	struct vp_failure ignored;
	return path && vp_transport_open_socket(&socket, out, &ignored) == 0 ? 0 : r;
}

int vp_connection_qga(struct vp_connection *c, struct vp_qga **out, struct vp_failure *failure)
{
	if (!c->qga) {
		VP_AUTO(vp_qga_freep)
		struct vp_qga *qga = c->vm->qga_socket
					     ? vp_qga_on_socket(c->vm->qga_socket, c->watchdog)
					     : vp_qga_on_domain(&c->domain, c->watchdog);
		VP_TRY(vp_qga_greet(qga, failure));
		c->qga = g_steal_pointer(&qga);
	}
	*out = c->qga;
	return 0;
}

void vp_connection_close(struct vp_connection *c)
{
	if (!c)
		return;
	vp_qga_free(c->qga);
	if (c->plugged)
		unplug(c);
	vp_domain_disconnect(&c->domain);
	vp_vm_unlock(c->lock);
	g_free(c);
}

/* The two sources that speak to an agent. They differ in how they come by one. */
#include "common/protocol.h"
#include "host/source/agent_client.h"
#include "host/source/deploy.h"
#include "host/source/table.h"
#include "host/vm/process.h"

#define REBOOT_CHECK_INTERVAL (2 * VP_SECOND)
/* An agent that may well not be there gets this part of the timeout. */
#define BRIEFLY 0.25

struct agent {
	struct vp_source_context *context;
	struct vp_agent_client *client;
	struct vp_deployment *deployment;
	bool is_on_vsock;
	uint64_t checked_at, demand, paused_at;
};

/* A killed run's channel is removed first, where that is safe. */
static enum vp_channel_state channel_state(const struct vp_domain_facts *facts)
{
	return facts->agent_channel_is_ours && !vp_domain_unplug_hazard(facts) ? VP_CHANNEL_ABSENT
									       : facts->agent;
}

static struct vp_probe probe_deployed(const struct vp_vm *vm, const struct vp_domain_facts *facts,
				      const struct vp_collect_options *options)
{
	struct vp_probe probe = vp_probe_qga(vm, facts);
	bool must_plug = !vm->socket && channel_state(facts) == VP_CHANNEL_ABSENT;
	if (probe.availability != VP_AVAILABLE)
		return probe;
	if (!options->may_deploy)
		return (struct vp_probe){ .availability = VP_NOT_ALLOWED,
					  .reason = "--no-deploy was given" };
	if (!vm->socket && facts->agent == VP_CHANNEL_UNUSABLE)
		return (struct vp_probe){ .availability = VP_NO_CHANNEL,
					  .reason = "its channel " VP_CHANNEL_NAME
						    " is not of type unix" };
	if (must_plug && !vm->uuid)
		return (struct vp_probe){
			.availability = VP_NO_CHANNEL,
			.reason = "an agent would need a channel, given with --socket"
		};
	if (must_plug && vp_domain_unplug_hazard(facts))
		return (struct vp_probe){ .availability = VP_UNSAFE,
					  .reason = vp_domain_unplug_hazard(facts) };
	probe.reason = "qemu-ga, which can deploy the agent";
	probe.steps = must_plug ? "hot-plug a channel, have qemu-ga start the agent on it, load "
				  "ptp_kvm if need be, and undo all that at the end."
				: "have qemu-ga start the agent on its channel, load ptp_kvm if "
				  "need be, and undo both at the end.";
	return probe;
}

static struct vp_probe probe_running(const struct vp_vm *vm, const struct vp_domain_facts *facts,
				     const struct vp_collect_options *options)
{
	enum vp_channel_state state =
		vm->socket || vm->vsock ? VP_CHANNEL_OPEN : channel_state(facts);
	if (state != VP_CHANNEL_OPEN)
		return (struct vp_probe){ .availability = state == VP_CHANNEL_CLOSED
								  ? VP_NOT_RUNNING
								  : VP_NO_CHANNEL,
					  .reason = "no agent runs in it" };
	/* A socket does not show whether anything listens in the guest. */
	bool unsure = vm->socket && vm->qga_socket && options->may_deploy;
	return (struct vp_probe){
		.availability = VP_AVAILABLE,
		.reason = vm->vsock ? "its agent, on vsock"
			  : unsure  ? "its agent, or else one deployed by qemu-ga"
				    : "its running agent",
		.steps = "ask its agent, which loads ptp_kvm if need be and unloads it again."
	};
}

static void close_agent(void *state)
{
	struct agent *a = state;
	vp_agent_client_free(a->client);
	vp_deployment_free(a->deployment);
	g_free(a);
}

static int finish_opening(struct agent *a, int result, void **state, struct vp_failure *failure)
{
	if (result >= 0) {
		*state = a;
		return 0;
	}
	close_agent(a);
	return failure->recovery == VP_RETRY ? vp_failure_set(failure, VP_DEGRADE) : result;
}

static int connected(struct agent *a, const char *access_method)
{
	a->context->access_method = access_method;
	return 0;
}

/* Waits for an agent's answer, in the watchdog's present phase. */
static int await_welcome(struct agent *a, struct vp_transport *transport,
			 struct vp_failure *failure)
{
	const struct vp_socket *socket = a->context->vm->socket;
	int r;
	a->client = vp_agent_client_new(transport, a->context);
	while (!(r = vp_agent_client_greet(a->client, failure)))
		if (a->deployment && vp_deployment_poll(a->deployment) == VP_DEPLOYMENT_FAILED) {
			r = vp_fail(failure, VP_DEGRADE, "%s",
				    vp_deployment_complaint(a->deployment));
			break;
		}
	if (r > 0)
		return 0;
	g_clear_pointer(&a->client, vp_agent_client_free);
	if (failure->recovery != VP_RETRY)
		return r;
	return vp_fail(failure, VP_DEGRADE,
		       "no agent answers on %s. Start virt-perf-agent in the guest, and see that "
		       "no other program holds the channel",
		       socket ? socket->path : "its channel");
}

static int greet(struct agent *a, double timeouts, struct vp_failure *failure)
{
	struct vp_transport *transport = NULL;
	vp_watchdog_begin(a->context->watchdog, "waiting for its agent", timeouts);
	VP_TRY(vp_connection_open_transport(a->context->connection, &transport, failure));
	return await_welcome(a, transport, failure);
}

static int greet_on_vsock(struct agent *a, struct vp_failure *failure)
{
	struct vp_transport *transport = NULL;
	int r;
	vp_watchdog_begin(a->context->watchdog, "waiting for its agent", 1);
	VP_TRY(vp_transport_open_vsock(a->context->vm->vsock, a->context->watchdog, &transport,
				       failure));
	a->client = vp_agent_client_new(transport, a->context);
	while (!(r = vp_agent_client_greet(a->client, failure)))
		continue;
	a->is_on_vsock = true;
	if (r > 0)
		return connected(a, "its running agent, on vsock");
	if (failure->recovery != VP_RETRY)
		return r;
	return vp_fail(failure, VP_DEGRADE,
		       "its agent does not answer on vsock. It serves one host at a time%s",
		       a->context->vm->vsock->path
			       ? ", and behind a VMM's socket it needs --hybrid-vsock"
			       : "");
}

static int open_running(struct vp_source_context *context, void **state, struct vp_failure *failure)
{
	struct agent *a = g_new0(struct agent, 1);
	a->context = context;
	const struct vp_vm *vm = context->vm;
	if (vm->vsock)
		return finish_opening(a, greet_on_vsock(a, failure), state, failure);
	bool has_other_way =
		vp_probe_qga(vm, vp_connection_facts(context->connection)).availability ==
		VP_AVAILABLE;
	int r = greet(a, vm->socket && has_other_way ? BRIEFLY : 1, failure);
	return finish_opening(a, r < 0 ? r : connected(a, "its running agent"), state, failure);
}

/* Returns 1 if the agent answers, and 0 if the script has ended without starting one. */
static int push_agent(struct agent *a, struct vp_failure *failure)
{
	VP_AUTO(vp_transport_freep) struct vp_transport *transport = NULL;
	VP_TRY(vp_connection_open_transport(a->context->connection, &transport, failure));
	vp_deployment_count_time(a->deployment, a->context->setup_time);
	int r = vp_deployment_send(a->deployment, transport, failure);
	if (r <= 0)
		return r;
	VP_TRY(await_welcome(a, g_steal_pointer(&transport), failure));
	connected(a, "an agent deployed by qemu-ga");
	return 1;
}

/* A guest that has the package starts its agent when the port appears. `failure` says why none was
 * deployed, and goes on saying so if there is none. */
static int greet_installed(struct agent *a, bool plugged, double timeouts,
			   struct vp_failure *failure)
{
	struct vp_failure silence;
	g_clear_pointer(&a->deployment, vp_deployment_free);
	if (greet(a, timeouts, &silence) == 0)
		return connected(a, plugged ? "its installed agent, on a hot-plugged channel"
					    : "its running agent");
	if (silence.recovery == VP_DROP || silence.recovery == VP_DISCARD ||
	    a->context->history->agent_is_too_old)
		*failure = silence;
	return -EIO;
}

static int deploy(struct agent *a, struct vp_qga *qga, struct vp_failure *failure)
{
	struct vp_connection *connection = a->context->connection;
	bool must_plug = !a->context->vm->socket &&
			 vp_connection_facts(connection)->agent == VP_CHANNEL_ABSENT;
	int r = vp_qga_require(qga, vp_qga_deploying, failure);
	r = r < 0 ? r : vp_deployment_start(qga, must_plug, &a->deployment, failure);
	/* qemu-ga and the shell get going while libvirt plugs the channel. */
	if (must_plug) {
		vp_setup_time_begin(a->context->setup_time);
		VP_TRY(vp_connection_plug(connection, failure));
	}
	if (r < 0)
		return must_plug ? greet_installed(a, true, BRIEFLY, failure) : r;
	r = push_agent(a, failure);
	if (r)
		return r;
	enum vp_deployment_state state = vp_deployment_poll(a->deployment);
	r = vp_fail(failure, VP_DEGRADE, "%s", vp_deployment_complaint(a->deployment));
	if (must_plug || state == VP_DEPLOYMENT_PORT_TAKEN)
		r = greet_installed(a, must_plug, state == VP_DEPLOYMENT_INSTALLED ? 1 : BRIEFLY,
				    failure);
	if (r == 0 || state != VP_DEPLOYMENT_INSTALLED || failure->recovery != VP_DEGRADE ||
	    a->context->history->agent_is_too_old)
		return r;
	/* The package is there, but its service is masked or broken. */
	VP_TRY(vp_deployment_start(qga, false, &a->deployment, failure));
	r = push_agent(a, failure);
	return r ? r : vp_fail(failure, VP_DEGRADE, "%s", vp_deployment_complaint(a->deployment));
}

static int open_deployed(struct vp_source_context *context, void **state,
			 struct vp_failure *failure)
{
	/* That agent holds the port, so no other can be started. */
	if (context->history->agent_is_too_old)
		return vp_fail(failure, VP_DEGRADE, VP_AGENT_TOO_OLD);
	struct vp_qga *qga = NULL;
	VP_TRY(vp_connection_qga(context->connection, &qga, failure));
	struct agent *a = g_new0(struct agent, 1);
	a->context = context;
	int r = deploy(a, qga, failure);
	if (!a->deployment)
		vp_qga_release(qga);
	return finish_opening(a, r, state, failure);
}

static int snapshot(void *state, struct vp_failure *failure)
{
	struct agent *a = state;
	vp_deployment_free_socket(a->deployment);
	return vp_agent_client_start(a->client, failure);
}

/* An agent that was found running may be a deployed one too, as after a restart of libvirtd. */
static bool may_be_deployed(const struct agent *a)
{
	const struct vp_source_context *context = a->context;
	return !a->is_on_vsock && context->vm->role == VP_VM_CHOSEN &&
	       context->options.may_deploy &&
	       (context->vm->qga_socket ||
		vp_connection_facts(context->connection)->qga != VP_CHANNEL_ABSENT);
}

/* A socket does not show the guest's port, so only a long silence of a guest that is not paused
 * shows a reboot there. That is worth a new start only in top and monitor. */
static bool is_lost_on_socket(struct agent *a)
{
	const struct vp_source_context *context = a->context;
	if (!context->options.is_endless)
		return false;
	uint64_t demand = vp_process_demand(context->vm->pid, context->vm->vcpu_tids);
	a->paused_at = demand && demand == a->demand ? vp_now() : a->paused_at;
	a->demand = demand;
	return MIN(vp_agent_client_silence(a->client), vp_now() - a->paused_at) >
	       VP_BUSY_FACTOR * context->options.timeout;
}

/* A reboot ends a deployed agent without breaking the channel. libvirt sees the port close. */
static int poll_agent(void *state, struct vp_failure *failure)
{
	struct agent *a = state;
	struct vp_connection *connection = a->context->connection;
	if (a->deployment && vp_deployment_poll_seldom(a->deployment) != VP_DEPLOYMENT_RUNNING)
		g_clear_pointer(&a->deployment, vp_deployment_free);
	VP_TRY(vp_agent_client_poll(a->client, failure));
	if (!may_be_deployed(a) || MIN(vp_agent_client_silence(a->client),
				       vp_now() - a->checked_at) < REBOOT_CHECK_INTERVAL)
		return 0;
	a->checked_at = vp_now();
	if (a->context->vm->socket)
		return is_lost_on_socket(a)
			       ? vp_fail(failure, VP_RETRY, "its agent ended, as in a reboot")
			       : 0;
	VP_TRY(vp_connection_refresh(connection, failure));
	const struct vp_domain_facts *facts = vp_connection_facts(connection);
	return facts->agent == VP_CHANNEL_CLOSED && !facts->paused
		       ? vp_fail(failure, VP_RETRY, "its agent ended, as in a reboot")
		       : 0;
}

static void renew(void *state)
{
	vp_agent_client_renew(((struct agent *)state)->client);
}

static int stop(void *state, struct vp_failure *failure)
{
	struct agent *a = state;
	vp_deployment_free_socket(a->deployment);
	return vp_agent_client_stop(a->client, failure);
}

static int fetch(void *state, struct vp_failure *failure)
{
	return vp_agent_client_fetch(((struct agent *)state)->client, failure);
}

const struct vp_source vp_running_agent_source = {
	.name = "agent",
	.gives = VP_GIVES_ALL,
	.route = VP_VIA_AGENT,
	.probe = probe_running,
	.open = open_running,
	.snapshot = snapshot,
	.poll = poll_agent,
	.renew = renew,
	.stop = stop,
	.fetch = fetch,
	.close = close_agent,
};

const struct vp_source vp_deployed_agent_source = {
	.name = "deploy",
	.gives = VP_GIVES_ALL,
	.route = VP_VIA_QGA,
	.probe = probe_deployed,
	.open = open_deployed,
	.snapshot = snapshot,
	.poll = poll_agent,
	.renew = renew,
	.stop = stop,
	.fetch = fetch,
	.close = close_agent,
};

#include "common/protocol.h"
#include "host/base/within.h"
#include "host/doctor/checks.h"
#include "host/source/deploy.h"
#include "host/source/qga_files.h"

#define CHANNEL_XML(name) "<channel type='unix'><target type='virtio' name='" name "'/></channel>"
#define INSTALL "Install the package virt-perf-agent in the guest, which needs nothing of qemu-ga."
#define UNBLOCK                                                                                  \
	INSTALL "\nOr allow these in qemu-ga's --allow-rpcs or --block-rpcs there, and then "    \
		"run:\n"                                                                         \
		"sudo systemctl restart qemu-guest-agent    # this does not help where SELinux " \
		"confines it"
#define CONFINED INSTALL "\nAllowing qemu-ga's commands does not help, since SELinux confines it."
#define ADD_QGA_SOCKET                                                                 \
	"Give --qga PATH. If QEMU has no such socket, add to its command line:\n"      \
	"-device virtio-serial -chardev socket,id=qga,path=vm.qga,server=on,wait=off " \
	"-device virtserialport,chardev=qga,name=org.qemu.guest_agent.0\n"             \
	"Without virtio-serial, run virt-perf-agent in the guest on vsock, and give --vsock."

struct examination {
	struct vp_source_context context;
	GPtrArray *vms; /* keeps the VM alive if the examination is given up on */
	GPtrArray *results;
	bool is_named; /* by its RAM, so that nothing else is a failure */
};

static void add(struct examination *e, const char *check, enum vp_health health, const char *remedy,
		const char *detail)
{
	health = e->is_named && health == VP_FAILURE ? VP_WARNING : health;
	vp_result_add(e->results, e->context.vm->name, check, health, remedy, "%s", detail);
}

static struct vp_probe probe(const struct examination *e, const struct vp_source *source)
{
	return vp_source_probe(source, &e->context);
}

static const struct vp_source *deploying_source(void)
{
	return vp_source_find(VP_VIA_QGA, VP_GIVES_TASKS);
}

static bool opens(struct examination *e, const struct vp_source *source, struct vp_failure *failure)
{
	void *state = NULL;
	if (source->open(&e->context, &state, failure) < 0)
		return false;
	source->close(state);
	return true;
}

/* Returns the commands that add a channel to the VM for good, for the caller to free. */
static char *attach_commands(const struct examination *e, const char *channel_xml)
{
	const struct vp_vm *vm = e->context.vm;
	const char *const devices[] = { vm->facts.has_virtio_serial
						? NULL
						: "<controller type='virtio-serial'/>",
					channel_xml };
	if (vm->pod_daemon >= 0)
		return g_strdup_printf("Have the pod's domain include %s\n", channel_xml);
	GString *commands = g_string_new(NULL);
	for (size_t i = 0; i < VP_COUNT(devices); i++)
		if (devices[i])
			g_string_append_printf(commands,
					       "echo \"%s\" |\n  virsh -c %s attach-device %s "
					       "/dev/stdin --persistent\n",
					       devices[i], vm->uri, vm->name);
	return g_string_free(commands, FALSE);
}

/* A qemu-ga that may read files says so itself. Otherwise its distribution is the best sign. */
static bool is_confined(struct vp_qga *qga)
{
	static const char *const enforcing[] = { "rhel",      "centos", "fedora", "rocky",
						 "almalinux", "ol",	NULL };
	struct vp_failure ignored;
	VP_AUTO_BUFFER label = { 0 };
	if (vp_qga_require(qga, vp_qga_reading, &ignored) == 0 &&
	    vp_qga_read_file(qga, "/proc/self/attr/current", 256, &label, &ignored) == 0)
		return strstr(vp_buffer_text(&label), ":virt_qemu_ga_t:");
	g_autofree char *system = vp_qga_system(qga);
	return system && g_strv_contains(enforcing, system);
}

static void check_channel(struct examination *e, struct vp_probe deployment)
{
	if (deployment.availability == VP_UNSAFE) {
		g_autofree char *attach = attach_commands(e, CHANNEL_XML(VP_CHANNEL_NAME));
		vp_result_add(e->results, e->context.vm->name, "channel", VP_WARNING,
			      g_strchomp(attach),
			      "only the kernel is named: no channel is hot-plugged, since %s",
			      deployment.reason);
	} else if (deployment.availability == VP_NO_CHANNEL && !e->context.vm->uuid) {
		add(e, "channel", VP_WARNING,
		    "Add to QEMU's command line, and give --socket vm.sock too:\n"
		    "-chardev socket,id=vp,path=vm.sock,server=on,wait=off -device "
		    "virtserialport,chardev=vp,name=" VP_CHANNEL_NAME,
		    "without a channel for the agent, only the kernel is named");
	}
}

static void check_files(struct examination *e, struct vp_qga *qga, bool can_deploy,
			const char *remedy)
{
	struct vp_failure failure;
	VP_AUTO_BUFFER level = { 0 };
	vp_watchdog_begin(e->context.watchdog, "waiting for qemu-ga", 1);
	if (vp_qga_require(qga, vp_qga_reading, &failure) < 0)
		add(e, "files", can_deploy ? VP_WARNING : VP_FAILURE, remedy,
		    failure.error.message);
	else if (vp_qga_read_file(qga, "/proc/sys/kernel/kptr_restrict", 64, &level, &failure) < 0)
		add(e, "files", VP_WARNING, INSTALL, failure.error.message);
	else if (vp_buffer_text(&level)[0] == '2')
		add(e, "addresses", VP_FAILURE, "In the guest: sudo sysctl kernel.kptr_restrict=1",
		    "kernel.kptr_restrict hides the kernel's addresses");
	else
		add(e, "addresses", VP_OK, NULL, "the kernel shows them to root");
	if (!can_deploy && vp_qga_require(qga, vp_qga_reading, &failure) == 0 &&
	    vp_qga_require(qga, (const char *[]){ "guest-file-seek", NULL }, &failure) < 0)
		vp_result_add(e->results, e->context.vm->name, "files", VP_WARNING, remedy,
			      "modules lose their names in a long run: %s", failure.error.message);
}

static void check_inside(struct examination *e, struct vp_qga *qga)
{
	struct vp_failure blocked, ignored;
	struct vp_probe deployment = probe(e, deploying_source());
	bool confined = is_confined(qga),
	     allowed = vp_qga_require(qga, vp_qga_deploying, &blocked) == 0;
	/* An installed agent shows only once it has a channel. */
	if ((confined || !allowed) && deployment.availability == VP_AVAILABLE &&
	    opens(e, deploying_source(), &ignored)) {
		vp_result_add(e->results, e->context.vm->name, "agent", VP_OK, NULL,
			      "reached through %s", e->context.access_method);
		return;
	}
	const char *remedy = confined ? CONFINED : UNBLOCK;
	add(e, "deployment", allowed && !confined ? VP_OK : VP_WARNING, remedy,
	    !allowed   ? blocked.error.message
	    : confined ? "SELinux confines qemu-ga"
		       : "qemu-ga allows it");
	check_channel(e, deployment);
	check_files(e, qga, allowed && !confined, remedy);
}

static void check_qga(struct examination *e, enum vp_availability availability)
{
	struct vp_qga *qga = NULL;
	struct vp_failure failure;
	if (availability != VP_AVAILABLE && !e->context.vm->uuid) {
		add(e, "qemu-ga", VP_FAILURE, ADD_QGA_SOCKET,
		    probe(e, vp_source_find(VP_VIA_QGA, VP_GIVES_KERNEL)).reason);
	} else if (availability != VP_AVAILABLE) {
		g_autofree char *attach =
			availability == VP_NO_CHANNEL
				? attach_commands(e, CHANNEL_XML("org.qemu.guest_agent.0"))
				: g_strdup("");
		g_autofree char *remedy =
			g_strconcat(attach,
				    "In the guest: sudo apt install qemu-guest-agent && sudo "
				    "systemctl start qemu-guest-agent",
				    NULL);
		add(e, "qemu-ga", VP_FAILURE, remedy,
		    attach[0] ? "the VM has no channel for it" : "qemu-ga does not run in it");
	} else if (vp_connection_qga(e->context.connection, &qga, &failure) < 0) {
		add(e, "qemu-ga", VP_FAILURE,
		    failure.recovery == VP_RETRY
			    ? "If this lasts, in the guest: sudo systemctl status qemu-guest-agent"
			    : NULL,
		    failure.error.message);
	} else {
		add(e, "qemu-ga", VP_OK, NULL, "it answers");
		check_inside(e, qga);
		vp_qga_release(qga);
	}
}

static void check_memory(struct examination *e)
{
	const struct vp_source *source = vp_source_find(VP_VIA_VMM, VP_GIVES_KERNEL);
	struct vp_probe memory = probe(e, source);
	struct vp_failure failure;
	if (memory.availability != VP_AVAILABLE)
		add(e, "memory", VP_WARNING, NULL, memory.reason);
	else if ((e->is_named = opens(e, source, &failure)))
		add(e, "memory", VP_OK, NULL, "its RAM names its kernel");
	else
		add(e, "memory", VP_WARNING, NULL, failure.error.message);
}

static void check_sources(struct examination *e)
{
	if (vp_connection_is_relayed(e->context.connection)) {
		add(e, "agent", VP_OK, NULL,
		    "a monitor or top follows it, and shares what it learns");
		return;
	}
	if (e->context.options.may_read_memory)
		check_memory(e);
	if (vp_connection_facts(e->context.connection)->paused) {
		add(e, "state", VP_FAILURE, NULL, "it is paused, so nothing inside it can answer");
		return;
	}
	enum vp_availability qga =
		probe(e, vp_source_find(VP_VIA_QGA, VP_GIVES_KERNEL)).availability;
	const struct vp_source *agent = vp_source_find(VP_VIA_AGENT, VP_GIVES_TASKS);
	if (probe(e, agent).availability == VP_AVAILABLE) {
		struct vp_failure failure;
		bool answers = opens(e, agent, &failure);
		add(e, "agent",
		    answers		  ? VP_OK
		    : qga == VP_AVAILABLE ? VP_WARNING
					  : VP_FAILURE,
		    e->context.vm->vsock ? NULL
					 : "In the guest: sudo systemctl start virt-perf-agent",
		    answers ? "it answers" : failure.error.message);
		if (answers || qga != VP_AVAILABLE)
			return;
	}
	check_qga(e, qga);
}

static void examine(void *pointer)
{
	struct examination *e = pointer;
	struct vp_source_context *context = &e->context;
	const struct vp_vm *vm = context->vm;
	struct vp_failure failure;
	if (vm->uuid && !vm->facts.uses_kvm)
		add(e, "kvm", VP_WARNING, "Set <domain type='kvm'> with: virsh edit",
		    "it is emulated, so it can be captured but gives no guest samples");
	if (vm->facts.protected_guest)
		add(e, "protection", VP_WARNING, "sudo virt-perf record --all --guest-stacks",
		    "it has <launchSecurity>, which may hide its addresses from the host");
	if (vm->refusal)
		add(e, "state", VP_FAILURE, NULL, vm->refusal);
	else if (vp_connection_open(vm, context->watchdog, context->options.may_read_memory, false,
				    &context->connection, &failure) < 0)
		add(e, "state", VP_FAILURE, NULL, failure.error.message);
	else
		check_sources(e);
	const char *hint = vp_sources_hint(vm, &context->options);
	if (!vm->refusal && vp_results_failures(e->results) && hint) {
		g_autofree char *command = g_strdup_printf(
			"sudo virt-perf record --process %u --read-memory", vm->pid);
		add(e, "memory", VP_WARNING, command, hint);
	}
	vp_connection_close(context->connection);
	vp_watchdog_rest(context->watchdog);
}

static struct examination *new_examination(const struct vp_vm *vm, GPtrArray *vms,
					   const struct vp_collect_options *options)
{
	struct examination *e = g_new0(struct examination, 1);
	vp_source_context_init(&e->context, vm, options, vp_capture_new(-1, ""), 1);
	e->vms = g_ptr_array_ref(vms);
	e->results = vp_results_new();
	return e;
}

static void end_examination(struct examination *e, GPtrArray *results)
{
	g_ptr_array_extend_and_steal(results, e->results);
	vp_capture_free(e->context.capture);
	vp_source_context_clear(&e->context);
	g_ptr_array_unref(e->vms);
	g_free(e);
}

void vp_check_guests(GPtrArray *vms, const struct vp_collect_options *options, GPtrArray *results)
{
	g_autoptr(GPtrArray) examinations = g_ptr_array_new();
	VP_EACH(const struct vp_vm, vm, vms) {
		if (vm->role == VP_VM_CHOSEN)
			g_ptr_array_add(examinations, new_examination(vm, vms, options));
		else
			vp_result_add(results, vm->name, "route", VP_OK, NULL, "%s; not asked",
				      vp_access_for(vm, options).summary);
	}
	g_autofree bool *finished = g_new0(bool, examinations->len + 1);
	vp_each_within(options->timeout * 2 * VP_BUSY_FACTOR, examine, examinations->pdata,
		       examinations->len, finished);
	for (guint i = 0; i < examinations->len; i++) {
		struct examination *e = examinations->pdata[i];
		if (finished[i])
			end_examination(e, results);
		else
			vp_result_add(results, e->context.vm->name, "state", VP_FAILURE, NULL,
				      "it does not answer in time");
	}
}

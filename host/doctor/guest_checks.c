#include "common/protocol.h"
#include "host/base/within.h"
#include "host/doctor/checks.h"
#include "host/source/contact.h"
#include "host/source/plan.h"
#include "host/source/qga_commands.h"

#define CHANNEL_XML(name) "<channel type='unix'><target type='virtio' name='" name "'/></channel>"
#define UNBLOCK                                                                       \
	"In the guest, allow these in qemu-ga's --allow-rpcs or --block-rpcs (RHEL: " \
	"FILTER_RPC_ARGS in\n"                                                        \
	"/etc/sysconfig/qemu-ga), then: sudo systemctl restart qemu-guest-agent\n"    \
	"Or install the package virt-perf-agent there, which needs none of them."

struct examination {
	struct vp_contact contact;
	struct vp_allowance allowance;
	GPtrArray *vms; /* keeps the VM alive if the examination is given up on */
	json_object *findings;
};

static void add(struct examination *e, const char *check, enum vp_health health, const char *remedy,
		const char *detail)
{
	vp_finding_add(e->findings, e->contact.vm->name, check, health, remedy, "%s", detail);
}

static void check_inside(struct examination *e)
{
	struct vp_qga *qga = e->contact.qga;
	struct vp_error err;
	bool can_deploy = vp_qga_require(qga, vp_qga_deploying, &err) == 0;
	add(e, "deployment", can_deploy ? VP_OK : VP_WARNING, UNBLOCK,
	    can_deploy ? "qemu-ga allows it" : err.message);
	if (can_deploy && !e->contact.vm->uuid && !e->contact.vm->socket)
		add(e, "channel", VP_WARNING,
		    "Add to QEMU's command line, and give --socket vm.sock too:\n"
		    "-chardev socket,id=vp,path=vm.sock,server=on,wait=off -device "
		    "virtserialport,chardev=vp,name=" VP_CHANNEL_NAME,
		    "without a channel for the agent, only the kernel is named");
	VP_AUTO_BUFFER level = { 0 };
	if (vp_qga_require(qga, vp_qga_reading, &err) < 0)
		add(e, "files", can_deploy ? VP_WARNING : VP_FAILURE, UNBLOCK, err.message);
	else if (vp_qga_read_file(qga, "/proc/sys/kernel/kptr_restrict", 64, &level, &err) < 0)
		add(e, "files", VP_WARNING,
		    "If SELinux confines qemu-ga, install the package virt-perf-agent in the "
		    "guest.",
		    err.message);
	else if (vp_buffer_text(&level)[0] == '2')
		add(e, "addresses", VP_FAILURE, "In the guest: sudo sysctl kernel.kptr_restrict=1",
		    "kernel.kptr_restrict hides the kernel's addresses");
	else
		add(e, "addresses", VP_OK, NULL, "the kernel shows them to root");
}

static void check_ways(struct examination *e, const struct vp_domain_facts *facts)
{
	struct vp_contact *c = &e->contact;
	struct vp_error err;
	if (facts->agent == VP_CHANNEL_OPEN) {
		bool answers = vp_contact_greet_agent(c, c->setup.timeout, &err) == 0;
		add(e, "agent",
		    answers			    ? VP_OK
		    : facts->qga == VP_CHANNEL_OPEN ? VP_WARNING
						    : VP_FAILURE,
		    "In the guest: sudo systemctl start virt-perf-agent",
		    answers ? "it answers" : err.message);
		if (answers || facts->qga != VP_CHANNEL_OPEN)
			return;
	}
	int r = vp_contact_greet_qga(c, facts, &err);
	g_autofree char *attach = g_strdup_printf(
		"echo \"" CHANNEL_XML("org.qemu.guest_agent.0") "\" |\n"
								"  virsh -c %s attach-device %s "
								"/dev/stdin --persistent\n",
		c->vm->uri, c->vm->name);
	g_autofree char *remedy = g_strconcat(facts->qga == VP_CHANNEL_ABSENT ? attach : "",
					      "In the guest: sudo apt install qemu-guest-agent && "
					      "sudo systemctl start qemu-guest-agent",
					      NULL);
	add(e, "qemu-ga", r < 0 ? VP_FAILURE : VP_OK, r == -ENOTSUP ? NULL : remedy,
	    facts->qga == VP_CHANNEL_ABSENT ? "the VM has no channel for it"
	    : r < 0			    ? err.message
					    : "it answers");
	if (r == 0)
		check_inside(e);
}

static void examine(void *pointer)
{
	struct examination *e = pointer;
	const struct vp_vm *vm = e->contact.vm;
	struct vp_domain_facts facts;
	struct vp_error err;
	if (vm->uuid && !vm->facts.uses_kvm)
		add(e, "kvm", VP_WARNING, "Set <domain type='kvm'> with: virsh edit",
		    "it is emulated, so it can be captured but gives no guest samples");
	if (vm->facts.protected_guest)
		add(e, "protection", VP_WARNING, "sudo virt-perf record --all --guest-stacks",
		    "it has <launchSecurity>, which may hide its addresses from the host");
	if (vp_contact_open(&e->contact, &facts, &err) < 0)
		add(e, "state", VP_FAILURE, NULL, err.message);
	else
		check_ways(e, &facts);
	vp_contact_leave(&e->contact);
}

void vp_check_guests(GPtrArray *vms, uint64_t timeout, json_object *findings)
{
	g_autoptr(GPtrArray) examinations = g_ptr_array_new();
	VP_EACH(const struct vp_vm, vm, vms) {
		if (vm->role != VP_VM_CHOSEN) {
			vp_finding_add(findings, vm->name, "route", VP_OK, NULL, "%s; not asked",
				       vp_plan_for(vm, true).summary);
			continue;
		}
		struct examination *e = g_new0(struct examination, 1);
		e->contact = (struct vp_contact){ .vm = vm,
						  .lock = -1,
						  .setup = { .capture = vp_capture_new(-1, ""),
							     .allowance = &e->allowance,
							     .timeout = timeout } };
		e->vms = g_ptr_array_ref(vms);
		e->findings = json_object_new_array();
		g_ptr_array_add(examinations, e);
	}
	g_autofree bool *finished = g_new0(bool, examinations->len + 1);
	vp_each_within(4 * timeout, examine, examinations->pdata, examinations->len, finished);
	for (guint i = 0; i < examinations->len; i++) {
		struct examination *e = examinations->pdata[i];
		if (!finished[i]) {
			vp_finding_add(findings, e->contact.vm->name, "state", VP_FAILURE, NULL,
				       "it does not answer in time");
			continue;
		}
		for (size_t j = 0; j < vp_json_length(e->findings); j++)
			json_object_array_add(findings, json_object_get(json_object_array_get_idx(
								e->findings, j)));
		json_object_put(e->findings);
		vp_capture_free(e->contact.setup.capture);
		g_ptr_array_unref(e->vms);
		g_free(e);
	}
}

#include "host/vm/domain.h"

#include "common/protocol.h"
#include "host/base/within.h"

#include <libvirt/virterror.h>
#include <libxml/xpath.h>
#include <stdlib.h>

#define UNPLUG_CHECK_INTERVAL (250 * VP_MS)
#define CHANNEL_NAMED(name) "/domain/devices/channel[target/@name='" name "']"
#define AGENT_CHANNEL CHANNEL_NAMED(VP_CHANNEL_NAME)
/* libvirt opens the device of such an interface, and passes QEMU the descriptor. */
#define PASSED_INTERFACE "[@type='direct' or @type='vdpa' or target/@managed='no']"
/* A daemon that runs as root takes /session for /system. */
#define POD_URI "qemu+unix:///session?authfile=/dev/null&socket=/proc/self/fd/"

static void ignore_error(void *context, virErrorPtr error)
{
	(void)context, (void)error;
}

static void *run_events(void *unused)
{
	while (virEventRunDefaultImpl() == 0)
		continue;
	return unused;
}

static void *start_libvirt(void *unused)
{
	xmlInitParser();
	virInitialize();
	virSetErrorFunc(NULL, ignore_error);
	virEventRegisterDefaultImpl();
	g_thread_unref(g_thread_new("libvirt", run_events, NULL));
	return unused;
}

int vp_libvirt_error(struct vp_error *err, const char *what)
{
	g_autofree char *message = vp_printable(virGetLastErrorMessage(), 400);
	return vp_error_set(err, EIO, "%s: %s", what, message);
}

char *vp_libvirt_pod_uri(int socket)
{
	return g_strdup_printf(POD_URI "%d", socket);
}

int vp_libvirt_connect(const char *uri, virConnectPtr *out, struct vp_error *err)
{
	static GOnce once = G_ONCE_INIT;
	g_once(&once, start_libvirt, NULL);
	bool is_trusted = !uri || !g_str_has_prefix(uri, POD_URI);
	*out = virConnectOpenAuth(uri ? uri : g_getenv("VIRSH_DEFAULT_CONNECT_URI"),
				  is_trusted ? virConnectAuthPtrDefault : NULL, 0);
	if (!*out)
		return vp_libvirt_error(err, "cannot connect to libvirt");
	virConnectSetKeepAlive(*out, 5, 5);
	return 0;
}

void vp_domain_disconnect(struct vp_domain *d)
{
	if (d->domain)
		virDomainFree(d->domain);
	if (d->connection)
		virConnectClose(d->connection);
	*d = (struct vp_domain){ 0 };
}

int vp_domain_connect(struct vp_domain *d, const char *uri, const char *uuid, struct vp_error *err)
{
	if (d->domain && virConnectIsAlive(d->connection) == 1)
		return 0;
	vp_domain_disconnect(d);
	VP_TRY(vp_libvirt_connect(uri, &d->connection, err));
	d->domain = virDomainLookupByUUIDString(d->connection, uuid);
	return d->domain ? 0 : vp_error_set(err, ENOENT, "the domain is gone");
}

static unsigned evaluate(xmlXPathContextPtr context, const char *expression)
{
	xmlXPathObjectPtr result = xmlXPathEvalExpression((const xmlChar *)expression, context);
	unsigned number = result && result->floatval > 0 ? (unsigned)result->floatval : 0;
	xmlXPathFreeObject(result);
	return number;
}

static bool has(xmlXPathContextPtr context, const char *node, const char *condition)
{
	g_autofree char *expression = g_strdup_printf("count(%s%s)", node, condition);
	return evaluate(context, expression) > 0;
}

static enum vp_channel_state channel_state(xmlXPathContextPtr context, const char *channel)
{
	if (!has(context, channel, ""))
		return VP_CHANNEL_ABSENT;
	if (!has(context, channel, "[@type='unix']"))
		return VP_CHANNEL_UNUSABLE;
	return has(context, channel, "/target[@state='disconnected']") ? VP_CHANNEL_CLOSED
								       : VP_CHANNEL_OPEN;
}

static xmlXPathContextPtr read_xml(virDomainPtr domain)
{
	g_autofree char *text = virDomainGetXMLDesc(domain, 0);
	xmlDocPtr xml = text ? xmlReadMemory(text, (int)strlen(text), NULL, NULL,
					     XML_PARSE_NONET | XML_PARSE_NOERROR)
			     : NULL;
	return xml ? xmlXPathNewContext(xml) : NULL;
}

static void free_xml(xmlXPathContextPtr *context)
{
	if (*context)
		xmlFreeDoc((*context)->doc);
	xmlXPathFreeContext(*context);
}

char *vp_domain_channel_path(const struct vp_domain *d)
{
	VP_AUTO(free_xml) xmlXPathContextPtr context = read_xml(d->domain);
	xmlXPathObjectPtr result =
		context ? xmlXPathEvalExpression((const xmlChar *)"string(" AGENT_CHANNEL
								  "/source/@path)",
						 context)
			: NULL;
	char *path = result ? g_strdup((const char *)result->stringval) : NULL;
	xmlXPathFreeObject(result);
	return path;
}

static struct vp_domain_facts facts_of(xmlXPathContextPtr context)
{
	return (struct vp_domain_facts){
		.uses_kvm = has(context, "/domain", "[@type='kvm']"),
		.protected_guest = has(context, "/domain", "/launchSecurity"),
		.vcpus = evaluate(context,
				  "sum(/domain/vcpu/@current | /domain/vcpu[not(@current)])"),
		.agent = channel_state(context, AGENT_CHANNEL),
		.qga = channel_state(context, CHANNEL_NAMED(VP_QGA_CHANNEL_NAME)),
		.has_virtio_serial =
			has(context, "/domain/devices/controller", "[@type='virtio-serial']"),
		.under_apparmor = has(context, "/domain/seclabel",
				      "[@model='apparmor' and not(@type='none')]"),
		.has_passed_interface = has(context, "/domain/devices/interface", PASSED_INTERFACE),
		.agent_channel_is_ours =
			has(context, AGENT_CHANNEL, "/alias[@name='" VP_CHANNEL_ALIAS "']"),
	};
}

int vp_domain_inspect(virDomainPtr domain, struct vp_domain_facts *facts, struct vp_error *err)
{
	int state = 0;
	VP_AUTO(free_xml)
	xmlXPathContextPtr context =
		virDomainGetState(domain, &state, NULL, 0) < 0 ? NULL : read_xml(domain);
	if (!context && virGetLastErrorCode() == VIR_ERR_NO_DOMAIN)
		return vp_error_set(err, ENOENT, "the domain is gone");
	if (!context)
		return vp_libvirt_error(err, "cannot read the domain");
	*facts = facts_of(context);
	facts->paused = state != VIR_DOMAIN_RUNNING && state != VIR_DOMAIN_BLOCKED;
	return state == VIR_DOMAIN_SHUTOFF ? vp_error_set(err, ENOENT, "the domain has stopped")
					   : 0;
}

enum vp_domain_job vp_domain_job(const struct vp_domain *d)
{
	virTypedParameterPtr parameters = NULL;
	int type = VIR_DOMAIN_JOB_NONE, count = 0, operation = 0;
	virDomainGetJobStats(d->domain, &type, &parameters, &count, 0);
	virTypedParamsGetInt(parameters, count, VIR_DOMAIN_JOB_OPERATION, &operation);
	virTypedParamsFree(parameters, count);
	if (type == VIR_DOMAIN_JOB_NONE)
		return VP_JOB_NONE;
	return operation == VIR_DOMAIN_JOB_OPERATION_BACKUP ? VP_JOB_BACKUP : VP_JOB_MIGRATION;
}

bool vp_domain_has_block_job(const struct vp_domain *d)
{
	VP_AUTO(free_xml) xmlXPathContextPtr context = read_xml(d->domain);
	xmlXPathObjectPtr disks =
		context ? xmlXPathEvalExpression(
				  (const xmlChar *)"/domain/devices/disk/target/@dev", context)
			: NULL;
	bool found = false;
	for (int i = 0; disks && disks->nodesetval && i < disks->nodesetval->nodeNr && !found;
	     i++) {
		xmlChar *disk = xmlNodeGetContent(disks->nodesetval->nodeTab[i]);
		virDomainBlockJobInfo info;
		found = virDomainGetBlockJobInfo(d->domain, (const char *)disk, &info, 0) == 1;
		xmlFree(disk);
	}
	xmlXPathFreeObject(disks);
	return found;
}

/* On any unplug libvirt writes the VM's AppArmor profile anew from its XML. The rules that it had
 * added for descriptors and for the files of jobs are then gone. */
const char *vp_domain_unplug_hazard(const struct vp_domain_facts *facts)
{
	if (!facts->under_apparmor)
		return NULL;
	if (facts->has_passed_interface)
		return "an unplug would make libvirt drop the AppArmor rule for its macvtap or "
		       "vDPA interface";
	return facts->has_job ? "an unplug would make libvirt drop the AppArmor rules for its "
				"running backup or block job"
			      : NULL;
}

int vp_domain_plug_channel(const struct vp_domain *d, struct vp_error *err)
{
	static const char xml[] =
		"<channel type='unix'><target type='virtio' name='" VP_CHANNEL_NAME "'/>"
		"<alias name='" VP_CHANNEL_ALIAS "'/></channel>";
	return virDomainAttachDeviceFlags(d->domain, xml, VIR_DOMAIN_AFFECT_LIVE) < 0
		       ? vp_libvirt_error(err, "cannot hot-plug a channel")
		       : 0;
}

/* libvirt's event thread may still hold this after the wait has ended. */
struct removals {
	GMutex lock;
	GCond changed;
	bool has_come;
};

static void on_device_removed(virConnectPtr connection, virDomainPtr domain, const char *alias,
			      void *context)
{
	(void)connection, (void)domain, (void)alias;
	struct removals *removals = context;
	G_GNUC_UNUSED g_autoptr(GMutexLocker) locked = g_mutex_locker_new(&removals->lock);
	removals->has_come = true;
	g_cond_signal(&removals->changed);
}

static void clear_removals(void *removals)
{
	g_mutex_clear(&((struct removals *)removals)->lock);
	g_cond_clear(&((struct removals *)removals)->changed);
}

static void release_removals(void *removals)
{
	g_atomic_rc_box_release_full(removals, clear_removals);
}

/* A domain that stops sends no such event, so its state is read again now and then. */
static void await_removal(struct removals *removals, uint64_t deadline)
{
	G_GNUC_UNUSED g_autoptr(GMutexLocker) locked = g_mutex_locker_new(&removals->lock);
	deadline = MIN(deadline, vp_now() + UNPLUG_CHECK_INTERVAL);
	while (!removals->has_come &&
	       vp_cond_wait_until(&removals->changed, &removals->lock, deadline))
		continue;
	removals->has_come = false;
}

static int unplug_channel(const struct vp_domain *d, struct removals *removals, uint64_t limit_ns,
			  struct vp_error *err)
{
	struct vp_error refusal = { "the channel is still there" };
	if (virDomainDetachDeviceAlias(d->domain, VP_CHANNEL_ALIAS, VIR_DOMAIN_AFFECT_LIVE) < 0) {
		vp_libvirt_error(&refusal, "cannot unplug the channel");
		limit_ns = 0;
	}
	for (uint64_t deadline = vp_now() + limit_ns;; await_removal(removals, deadline)) {
		struct vp_domain_facts facts = { 0 };
		int r = vp_domain_inspect(d->domain, &facts, err);
		if (r == -ENOENT || (r == 0 && !facts.agent_channel_is_ours))
			return 0;
		if (r < 0 || vp_now() >= deadline)
			return vp_error_set(err, EBUSY, "%s", refusal.message);
	}
}

int vp_domain_unplug_channel(const struct vp_domain *d, uint64_t limit_ns, struct vp_error *err)
{
	struct removals *removals = g_atomic_rc_box_new0(struct removals);
	int callback = virConnectDomainEventRegisterAny(
		d->connection, d->domain, VIR_DOMAIN_EVENT_ID_DEVICE_REMOVED,
		VIR_DOMAIN_EVENT_CALLBACK(on_device_removed), g_atomic_rc_box_acquire(removals),
		release_removals);
	int r = unplug_channel(d, removals, limit_ns, err);
	if (callback >= 0)
		virConnectDomainEventDeregisterAny(d->connection, callback);
	else
		release_removals(removals);
	release_removals(removals);
	return r;
}

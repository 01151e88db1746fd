/* Each poll makes one bulk call to each daemon, on a read-only connection and in a thread of its
 * own.
 *
 * No call waits behind a job. With NOWAIT the bulk call leaves out what QEMU counts of a domain
 * whose monitor is taken, and the job of such a domain is not asked for either. A QEMU that hangs
 * still blocks the call that reaches it first, along with the answers for all other VMs. That call
 * is then left behind, and the next goes over a new connection. It skips the domain, whose monitor
 * the first one still holds.
 *
 * The XML is fetched only when it has changed. libvirt sends no event for several changes, such as
 * those of domiftune, but it rewrites the domain's status file for all. Where that file cannot be
 * seen, the XML is fetched every ten seconds. */
#include "host/counters/libvirt.h"

#include "host/base/string_hash.h"
#include "host/vm/domain.h"

#include <fcntl.h>
#include <libvirt/virterror.h>
#include <libxml/parser.h>
#include <sys/stat.h>

/* The other groups cost far more, and /proc and netlink give the same. */
#define GROUPS (VIR_DOMAIN_STATS_STATE | VIR_DOMAIN_STATS_BALLOON | VIR_DOMAIN_STATS_BLOCK)
#define DEADLINE (2 * VP_SECOND)
#define DEADLINE_A_VM (20 * VP_MS)
/* A daemon that is only slow gets twice as long as its last call took, up to this. */
#define LONGEST_DEADLINE (10 * VP_SECOND)
/* The next polls go on waiting for a call that is late by less than this, and add no load. */
#define PATIENCE (3 * VP_SECOND)
#define XML_PERIOD (10 * VP_SECOND)
#define RETRY_PAUSE (5 * VP_SECOND)
/* Each call that hangs takes one of the daemon's twenty workers. */
#define MAX_CALLS 3

/* What one call gives of one domain. */
struct answer {
	char *uuid, *name;
	bool wants_xml;
	uint64_t stamp; /* of the status file, before the XML was asked for */
	xmlDocPtr xml;
	struct vp_parameters stats, job;
	const char *job_name;
	bool has_monitor;
};

struct call {
	GMutex lock;
	GCond ended;
	bool has_xml; /* from then on, each answer's XML and name belong to the poller's thread */
	bool is_done; /* from then on, the rest belongs to the poller's thread */
	char *uri;
	int pod_socket;
	virConnectPtr connection;
	GHashTable *answers; /* by their UUIDs */
	virDomainStatsRecordPtr *records;
	char *problem;
	uint64_t began, took, deadline;
};

struct link {
	GPtrArray *calls;	/* those that hang, and then the latest */
	GPtrArray *domains;	/* that this poll asks about */
	uint64_t awaited_until; /* by this poll; 0 if it has not asked */
	uint64_t last_took;
};

struct vp_libvirt_links {
	GHashTable *by_uri;
};

struct vp_domain_state {
	char *uri, *uuid, *name;
	int pod_socket;
	xmlDocPtr xml;
	unsigned generation;
	uint64_t stamp, fetched;
	const struct answer *answer; /* NULL if there is none */
	char *problem;
};

struct vp_domain_state *vp_domain_state_new(const char *uri, const char *uuid, int pod_socket)
{
	struct vp_domain_state *d = g_new0(struct vp_domain_state, 1);
	d->pod_socket = pod_socket < 0 ? -1 : fcntl(pod_socket, F_DUPFD_CLOEXEC, 0);
	d->uri = pod_socket < 0 ? g_strdup(uri) : vp_libvirt_pod_uri(d->pod_socket);
	d->uuid = g_strdup(uuid);
	return d;
}

void vp_domain_state_free(struct vp_domain_state *d)
{
	if (!d)
		return;
	char *const texts[] = { d->uri, d->uuid, d->name, d->problem };
	for (size_t i = 0; i < VP_COUNT(texts); i++)
		g_free(texts[i]);
	vp_closep(&d->pod_socket);
	xmlFreeDoc(d->xml);
	g_free(d);
}

void vp_domain_state_describe(const struct vp_domain_state *d, struct vp_polled_vm *vm)
{
	if (!d) {
		vm->no_libvirt = "libvirt does not manage it";
		return;
	}
	const struct answer *answer = d->answer ? d->answer : &(struct answer){ 0 };
	vm->uri = d->pod_socket < 0 ? d->uri : NULL;
	vm->domain = d->name;
	vm->no_libvirt = d->problem;
	vm->xml = d->xml;
	vm->xml_generation = d->generation;
	vm->stats = answer->stats;
	vm->job = answer->job;
	vm->job_name = answer->job_name;
}

static void free_answer(void *pointer)
{
	struct answer *answer = pointer;
	g_free(answer->uuid);
	g_free(answer->name);
	xmlFreeDoc(answer->xml);
	virTypedParamsFree(answer->job.items, answer->job.count);
	g_free(answer);
}

static void clear_call(void *pointer)
{
	struct call *call = pointer;
	g_hash_table_unref(call->answers);
	virDomainStatsRecordListFree(call->records);
	if (call->connection)
		virConnectClose(call->connection);
	vp_closep(&call->pod_socket);
	g_free(call->uri);
	g_free(call->problem);
	g_mutex_clear(&call->lock);
	g_cond_clear(&call->ended);
}

static void release_call(void *call)
{
	g_atomic_rc_box_release_full(call, clear_call);
}

static void fetch_xml(void *uuid, void *pointer, void *connection)
{
	struct answer *answer = pointer;
	virDomainPtr domain =
		answer->wants_xml ? virDomainLookupByUUIDString(connection, uuid) : NULL;
	if (!domain)
		return;
	g_autofree char *text = virDomainGetXMLDesc(domain, 0);
	answer->xml = text ? xmlReadMemory(text, (int)strlen(text), NULL, NULL,
					   XML_PARSE_NONET | XML_PARSE_NOERROR)
			   : NULL;
	answer->name = g_strdup(virDomainGetName(domain));
	virDomainFree(domain);
}

static void fetch_job(virDomainPtr domain, struct answer *answer)
{
	static const char *const names[] = {
		[VIR_DOMAIN_JOB_OPERATION_START] = "start",
		[VIR_DOMAIN_JOB_OPERATION_SAVE] = "save",
		[VIR_DOMAIN_JOB_OPERATION_RESTORE] = "restore",
		[VIR_DOMAIN_JOB_OPERATION_MIGRATION_IN] = "incoming migration",
		[VIR_DOMAIN_JOB_OPERATION_MIGRATION_OUT] = "migration",
		[VIR_DOMAIN_JOB_OPERATION_SNAPSHOT] = "snapshot",
		[VIR_DOMAIN_JOB_OPERATION_SNAPSHOT_REVERT] = "revert",
		[VIR_DOMAIN_JOB_OPERATION_DUMP] = "dump",
		[VIR_DOMAIN_JOB_OPERATION_BACKUP] = "backup",
	};
	int type = VIR_DOMAIN_JOB_NONE;
	if (virDomainGetJobStats(domain, &type, &answer->job.items, &answer->job.count, 0) < 0)
		return;
	uint64_t operation = 0;
	vp_parameters_number(&answer->job, VIR_DOMAIN_JOB_OPERATION, &operation);
	answer->job_name = type == VIR_DOMAIN_JOB_NONE			     ? ""
			   : operation < VP_COUNT(names) && names[operation] ? names[operation]
									     : "job";
}

/* libvirt gives these only if it got the domain's monitor. */
static bool had_monitor(const struct vp_parameters *stats)
{
	for (int i = 0; i < stats->count; i++)
		if (!strcmp(stats->items[i].field, "balloon.rss") ||
		    g_str_has_suffix(stats->items[i].field, ".rd.reqs"))
			return true;
	return false;
}

/* The statistics come last but for the jobs, so that they are as new as what the readers read next.
 */
static void ask(struct call *call)
{
	if (call->connection && virConnectIsAlive(call->connection) != 1)
		virConnectClose(g_steal_pointer(&call->connection));
	if (!call->connection)
		call->connection = virConnectOpenReadOnly(call->uri);
	if (!call->connection)
		call->connection = virConnectOpen(call->uri);
	if (call->connection)
		g_hash_table_foreach(call->answers, fetch_xml, call->connection);
	g_mutex_lock(&call->lock);
	call->has_xml = true;
	g_mutex_unlock(&call->lock);
	if (!call->connection ||
	    virConnectGetAllDomainStats(call->connection, GROUPS, &call->records,
					VIR_CONNECT_GET_ALL_DOMAINS_STATS_ACTIVE |
						VIR_CONNECT_GET_ALL_DOMAINS_STATS_NOWAIT) < 0) {
		call->problem = g_strdup_printf("libvirt failed: %.200s", virGetLastErrorMessage());
		return;
	}
	for (virDomainStatsRecordPtr *record = call->records; record && *record; record++) {
		char uuid[VIR_UUID_STRING_BUFLEN] = "";
		virDomainGetUUIDString((*record)->dom, uuid);
		struct answer *answer = g_hash_table_lookup(call->answers, uuid);
		if (!answer || answer->stats.items)
			continue;
		answer->stats = (struct vp_parameters){ (*record)->params, (*record)->nparams };
		answer->has_monitor = had_monitor(&answer->stats);
		if (answer->has_monitor)
			fetch_job((*record)->dom, answer);
	}
}

static void *run_call(void *pointer)
{
	struct call *call = pointer;
	ask(call);
	g_mutex_lock(&call->lock);
	call->took = vp_now() - call->began;
	call->is_done = true;
	g_cond_signal(&call->ended);
	g_mutex_unlock(&call->lock);
	release_call(call);
	return NULL;
}

/* Returns whether the call has ended by that time. */
static bool wait_for(struct call *call, uint64_t until)
{
	gint64 end = g_get_monotonic_time() + (gint64)(vp_sub_sat(until, vp_now()) / 1000);
	g_mutex_lock(&call->lock);
	while (!call->is_done && g_cond_wait_until(&call->ended, &call->lock, end))
		continue;
	const bool is_done = call->is_done;
	g_mutex_unlock(&call->lock);
	return is_done;
}

/* Returns a number that changes with the domain's status file, or 0. */
static uint64_t stamp_of(const struct vp_domain_state *d)
{
	g_autofree char *path = !d->name || d->pod_socket >= 0 ? NULL
				: strstr(d->uri, "/session")
					? g_strdup_printf("%s/libvirt/qemu/run/%s.xml",
							  g_get_user_runtime_dir(), d->name)
					: g_strdup_printf("/run/libvirt/qemu/%s.xml", d->name);
	struct stat st;
	if (!path || stat(path, &st) < 0)
		return 0;
	return (uint64_t)st.st_mtim.tv_sec * VP_SECOND + (uint64_t)st.st_mtim.tv_nsec +
	       ((uint64_t)st.st_ino << 40) + (uint64_t)st.st_size;
}

static void start_call(struct link *link, virConnectPtr connection)
{
	const struct vp_domain_state *first = link->domains->pdata[0];
	struct call *call = g_atomic_rc_box_new0(struct call);
	g_mutex_init(&call->lock);
	g_cond_init(&call->ended);
	/* The call may outlive the VM, whose descriptor's number is then another file's. */
	call->pod_socket =
		first->pod_socket < 0 ? -1 : fcntl(first->pod_socket, F_DUPFD_CLOEXEC, 0);
	call->uri =
		first->pod_socket < 0 ? g_strdup(first->uri) : vp_libvirt_pod_uri(call->pod_socket);
	call->connection = connection;
	call->answers = g_hash_table_new_full(vp_string_hash, g_str_equal, NULL, free_answer);
	call->began = vp_now();
	call->deadline = call->began + MAX(DEADLINE + link->domains->len * DEADLINE_A_VM,
					   MIN(2 * link->last_took, LONGEST_DEADLINE));
	VP_EACH(const struct vp_domain_state, d, link->domains) {
		struct answer *answer = g_new0(struct answer, 1);
		answer->uuid = g_strdup(d->uuid);
		answer->stamp = stamp_of(d);
		answer->wants_xml = !d->xml || answer->stamp != d->stamp ||
				    (!answer->stamp && vp_now() >= d->fetched + XML_PERIOD);
		g_hash_table_replace(call->answers, answer->uuid, answer);
	}
	g_ptr_array_add(link->calls, call);
	g_thread_unref(g_thread_new("libvirt-stats", run_call, g_atomic_rc_box_acquire(call)));
}

static struct call *latest_call(const struct link *link)
{
	return link->calls->len ? link->calls->pdata[link->calls->len - 1] : NULL;
}

/* Starts a call, unless one is still awaited, too many hang, or the last one has only just failed
 * to connect. Returns until when to wait for an answer, or 0. */
static uint64_t renew_call(struct link *link)
{
	struct call *latest = latest_call(link);
	bool is_done = latest && wait_for(latest, 0);
	if (latest && !is_done && vp_now() < latest->deadline + PATIENCE)
		return MIN(vp_now() + DEADLINE, latest->deadline + PATIENCE);
	if (is_done && !latest->connection && vp_now() < latest->began + RETRY_PAUSE)
		return 0;
	link->last_took = is_done ? latest->took : 0;
	virConnectPtr connection = is_done ? g_steal_pointer(&latest->connection) : NULL;
	for (guint i = link->calls->len; i--;)
		if (wait_for(link->calls->pdata[i], 0))
			g_ptr_array_remove_index(link->calls, i);
	if (link->calls->len >= MAX_CALLS)
		return 0;
	start_call(link, connection);
	return latest_call(link)->deadline;
}

static void take_answer(struct vp_domain_state *d, const struct answer *answer)
{
	d->answer = answer;
	if (!answer || !answer->stats.items)
		d->problem = g_strdup("libvirt has no statistics of it");
	else if (!answer->has_monitor)
		d->problem = g_strdup("libvirt could not ask its QEMU without waiting");
}

static void take_xml(struct vp_domain_state *d, struct answer *answer)
{
	if (!answer || !answer->xml)
		return;
	xmlFreeDoc(d->xml);
	d->xml = g_steal_pointer(&answer->xml);
	g_free(d->name);
	d->name = g_steal_pointer(&answer->name);
	d->generation++;
	d->stamp = answer->stamp;
	d->fetched = vp_now();
}

static void finish_call(void *uri, void *pointer, void *unused)
{
	(void)uri, (void)unused;
	struct link *link = pointer;
	struct call *call = latest_call(link);
	bool is_done = wait_for(call, link->awaited_until);
	g_mutex_lock(&call->lock);
	bool has_xml = call->has_xml;
	g_mutex_unlock(&call->lock);
	VP_EACH(struct vp_domain_state, d, link->domains) {
		if (has_xml)
			take_xml(d, g_hash_table_lookup(call->answers, d->uuid));
		g_clear_pointer(&d->problem, g_free);
		d->answer = NULL;
		if (is_done && call->problem)
			d->problem = g_strdup(call->problem);
		else if (is_done && link->awaited_until)
			take_answer(d, g_hash_table_lookup(call->answers, d->uuid));
		else
			d->problem = g_strdup("libvirt does not answer");
	}
	g_ptr_array_set_size(link->domains, 0);
}

static gboolean start_or_drop(void *uri, void *pointer, void *unused)
{
	(void)uri, (void)unused;
	struct link *link = pointer;
	link->awaited_until = link->domains->len ? renew_call(link) : 0;
	return !link->domains->len;
}

static void free_link(void *pointer)
{
	struct link *link = pointer;
	g_ptr_array_unref(link->calls);
	g_ptr_array_unref(link->domains);
	g_free(link);
}

struct vp_libvirt_links *vp_libvirt_links_new(void)
{
	struct vp_libvirt_links *links = g_new(struct vp_libvirt_links, 1);
	links->by_uri = g_hash_table_new_full(vp_string_hash, g_str_equal, g_free, free_link);
	return links;
}

void vp_libvirt_links_free(struct vp_libvirt_links *links)
{
	g_hash_table_unref(links->by_uri);
	g_free(links);
}

void vp_libvirt_links_ask(struct vp_libvirt_links *links, const GPtrArray *domains)
{
	VP_EACH(struct vp_domain_state, d, domains) {
		/* A descriptor's number, and so a pod's URI, can come again for another pod. */
		g_autofree char *key = g_strconcat(d->uri, d->pod_socket < 0 ? "" : d->uuid, NULL);
		struct link *link = g_hash_table_lookup(links->by_uri, key);
		if (!link) {
			link = g_new(struct link, 1);
			*link = (struct link){ g_ptr_array_new_with_free_func(release_call),
					       g_ptr_array_new(), 0, 0 };
			g_hash_table_insert(links->by_uri, g_steal_pointer(&key), link);
		}
		g_ptr_array_add(link->domains, d);
	}
	g_hash_table_foreach_remove(links->by_uri, start_or_drop, NULL);
	g_hash_table_foreach(links->by_uri, finish_call, NULL);
}

/* The reader of a VM's taps and macvtaps. They are found among the VMM's descriptors, so that it
 * needs no libvirt, which only says what the VM has besides them. */
#include "host/counters/descriptors.h"
#include "host/counters/links.h"
#include "host/counters/reader.h"

#include <sys/stat.h>

#define REFRESH_NS (30 * VP_SECOND)

struct namespace
{
	uint64_t inode;
	struct vp_links *links; /* NULL if it cannot be entered */
	bool is_current;
};

struct tap {
	char name[IF_NAMESIZE]; /* empty for a macvtap */
	int index;
	unsigned queues;
};

struct vm_interfaces {
	GArray *taps; /* NULL if its descriptors cannot be read */
	unsigned queues, vhost_queues;
	char *other_type; /* of an interface that has no tap, or NULL */
	uint64_t namespace;
	bool has_own_namespace;
	uint64_t refresh_at;
	unsigned xml_generation;
};

static void free_namespace(void *namespace)
{
	vp_links_free(((struct namespace *)namespace)->links);
	g_free(namespace);
}

static void free_vm_state(void *item)
{
	struct vm_interfaces *state = item;
	g_clear_pointer(&state->taps, g_array_unref);
	g_free(state->other_type);
	g_free(state);
}

static uint64_t namespace_of(const char *process)
{
	g_autofree char *path = g_build_filename(process, "ns/net", NULL);
	struct stat st;
	return stat(path, &st) == 0 ? st.st_ino : 0;
}

static void refresh(struct vm_interfaces *state, const struct vp_polled_vm *vm, uint64_t now)
{
	VP_AUTO(vp_descriptors_freep)
	struct vp_descriptors *open = vp_descriptors_read("", vm->pid);
	g_clear_pointer(&state->taps, g_array_unref);
	g_free(state->other_type);
	*state = (struct vm_interfaces){ .namespace = namespace_of(vm->proc),
					 .refresh_at = now + REFRESH_NS,
					 .xml_generation = vm->xml_generation };
	if (!open)
		return;
	state->has_own_namespace = state->namespace != namespace_of("/proc/thread-self");
	state->taps = g_array_new(FALSE, FALSE, sizeof(struct tap));
	state->vhost_queues = open->vhost_queues;
	VP_EACH(const struct vp_open_tap, found, open->taps) {
		struct tap tap = { .index = found->index, .queues = found->queues };
		g_strlcpy(tap.name, found->name ? found->name : "", sizeof tap.name);
		g_array_append_val(state->taps, tap);
		state->queues += tap.queues;
	}
	if (vm->xml)
		state->other_type = vp_xml_text(
			vm->xml,
			"/domain/devices/interface[@type!='bridge' and @type!='network' and "
			"@type!='direct' and @type!='ethernet']/@type");
}

/* Returns the links of a VM's namespace, which are dumped once for each reading. */
static struct vp_links *links_of(struct vp_poll *poll, const struct vm_interfaces *state,
				 uint32_t pid)
{
	struct namespace *namespace = g_hash_table_lookup(poll->state, &state->namespace);
	if (!namespace) {
		namespace = g_new(struct namespace, 1);
		*namespace = (struct namespace){ state->namespace, vp_links_new(pid), false };
		g_hash_table_add(poll->state, namespace);
	}
	if (namespace->links && !namespace->is_current)
		vp_links_update(namespace->links);
	namespace->is_current = true;
	return namespace->links;
}

/* `first` is VP_COUNTER_NET_RX_PACKETS or its twin for tx, whose rows are in the same order. */
static void put_direction(struct vp_reading *reading, struct vp_owner owner, enum vp_counter first,
			  const struct vp_link_direction *direction)
{
#define ROW(name) (first + VP_COUNTER_NET_RX_##name - VP_COUNTER_NET_RX_PACKETS)
	const struct vp_traffic_control *control = &direction->control;
	g_autofree char *qdisc = g_strjoin(" ", control->device, control->hook, NULL);
	vp_reading_put(reading, owner, ROW(PACKETS), direction->packets);
	vp_reading_put(reading, owner, ROW(BYTES), direction->bytes);
	vp_reading_put(reading, owner, ROW(DROPS), direction->drops);
	vp_reading_put(reading, owner, ROW(QDISC_DROPS), control->drops);
	vp_reading_put(reading, owner, ROW(BACKLOG), control->backlog);
	vp_reading_put(reading, owner, ROW(QUEUED), control->backlog > 0);
	vp_reading_put_text(reading, owner, ROW(LIMITER), control->is_a_limit ? control->kind : "");
	if (control->hook[0])
		vp_reading_put_text(reading, owner, ROW(QDISC), qdisc);
	if (control->rate)
		vp_reading_put(reading, owner, ROW(LIMIT), control->rate);
	if (control->delay_ns)
		vp_reading_put(reading, owner, ROW(DELAY), control->delay_ns);
#undef ROW
}

/* The descriptors do not say which tap a vhost device serves. Returns NULL if that matters. */
static const char *backend_of(const struct vm_interfaces *state, const struct vp_polled_vm *vm,
			      const struct vp_link *link)
{
	if (!state->vhost_queues || state->vhost_queues >= state->queues)
		return state->vhost_queues ? "vhost" : "vmm";
	if (!vm->xml)
		return NULL;
	g_autoptr(GPtrArray) served = vp_xml_nodes(
		vm->xml, "/domain/devices/interface[starts-with(model/@type, 'virtio') and "
			 "not(driver/@name='qemu')]");
	VP_EACH(void, interface, served) {
		g_autofree char *name = vp_xml_text(interface, "target/@dev");
		if (!strcmp(name, link->name))
			return "vhost";
	}
	return "vmm";
}

static bool put_tap(struct vp_poll *poll, const struct vp_polled_vm *vm,
		    const struct vm_interfaces *state, const struct tap *tap)
{
	struct vp_links *links = links_of(poll, state, vm->pid);
	struct vp_link link;
	if (!links ||
	    !vp_links_get(links, tap->name[0] ? vp_links_index(links, tap->name) : tap->index,
			  &link) ||
	    link.is_macvtap != !tap->name[0])
		return false;
	struct vp_owner owner = VP_OF_NAME(vm->pid, link.name);
	/* A tap is the far end of the guest's cable, and a macvtap stands where the guest does. */
	put_direction(poll->reading, owner, VP_COUNTER_NET_RX_PACKETS,
		      link.is_macvtap ? &link.received : &link.sent);
	put_direction(poll->reading, owner, VP_COUNTER_NET_TX_PACKETS,
		      link.is_macvtap ? &link.sent : &link.received);
	vp_reading_put(poll->reading, owner, VP_COUNTER_NET_QUEUES, tap->queues);
	vp_reading_put(poll->reading, owner, VP_COUNTER_NET_QUEUE_LENGTH, link.queue_length);
	const char *backend = backend_of(state, vm, &link);
	if (backend)
		vp_reading_put_text(poll->reading, owner, VP_COUNTER_NET_BACKEND, backend);
	return true;
}

static void read_vm(struct vp_poll *poll, const struct vp_polled_vm *vm, void **vm_state)
{
	struct vm_interfaces *state = *vm_state =
		*vm_state ? *vm_state : g_new0(struct vm_interfaces, 1);
	if (poll->reading->time >= state->refresh_at || state->xml_generation != vm->xml_generation)
		refresh(state, vm, poll->reading->time);
	if (!state->taps) {
		vp_poll_unread(poll, vm->pid, VP_AREA_NETWORK,
			       "its VMM's descriptors cannot be read");
		return;
	}
	unsigned count = 0;
	for (guint i = 0; i < state->taps->len; i++)
		count += put_tap(poll, vm, state, &g_array_index(state->taps, struct tap, i));
	bool has_other = state->other_type && *state->other_type;
	if (count < state->taps->len)
		vp_poll_unread(poll, vm->pid, VP_AREA_NETWORK,
			       "one of its taps is not found in its network namespace");
	else if (has_other)
		vp_poll_unread(poll, vm->pid, VP_AREA_NETWORK,
			       "its interface of the type %.20s has no tap", state->other_type);
	else if (!count && !vm->xml)
		vp_poll_unread(poll, vm->pid, VP_AREA_NETWORK, "it has no tap");
	if (count || (vm->xml && !has_other && !state->taps->len))
		vp_reading_put(poll->reading, VP_OF_VM(vm->pid), VP_COUNTER_INTERFACES, count);
	if (count && state->has_own_namespace)
		vp_reading_put(poll->reading, VP_OF_VM(vm->pid), VP_COUNTER_NET_NAMESPACE, vm->pid);
}

/* An open socket would keep the namespace of a VM that has gone alive. */
static gboolean is_unused(void *item, void *value, void *unused)
{
	(void)value, (void)unused;
	struct namespace *namespace = item;
	bool was_used = namespace->is_current;
	namespace->is_current = false;
	return !was_used;
}

static void begin(struct vp_poll *poll)
{
	if (!poll->state)
		poll->state =
			g_hash_table_new_full(g_int64_hash, g_int64_equal, free_namespace, NULL);
	g_hash_table_foreach_remove(poll->state, is_unused, NULL);
}

const struct vp_counter_reader vp_interfaces_reader = {
	.name = "interfaces",
	.begin = begin,
	.read_vm = read_vm,
	.free_state = (GDestroyNotify)g_hash_table_unref,
	.free_vm_state = free_vm_state,
};

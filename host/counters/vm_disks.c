#include "host/counters/vm_disks.h"

#include "host/base/files.h"
#include "host/counters/descriptors.h"

#include <libxml/parser.h>

#define REFRESH_NS (30 * VP_SECOND)
/* Neither a libvirt in a pod nor a VMM is trusted to have a sane number of disks. */
#define MOST_DISKS 256

struct vp_vm_disks {
	GPtrArray *disks;
	uint64_t refresh_at;
	unsigned xml_generation;
};

static void free_disk(void *item)
{
	struct vp_vm_disk *disk = item;
	g_free(disk->name);
	g_free(disk->source);
	g_free(disk->file);
	g_free(disk->protocol);
	vp_storage_free(disk->storage);
	g_array_unref(disk->limits);
	g_free(disk->group);
	g_free(disk->job);
	g_free(disk);
}

struct vp_vm_disks *vp_vm_disks_new(void)
{
	return g_new0(struct vp_vm_disks, 1);
}

void vp_vm_disks_free(struct vp_vm_disks *disks)
{
	if (disks)
		g_clear_pointer(&disks->disks, g_ptr_array_unref);
	g_free(disks);
}

static struct vp_vm_disk *add_disk(GPtrArray *disks, const struct vp_descriptors *open,
				   const struct vp_open_file *file)
{
	struct vp_vm_disk *disk = g_new0(struct vp_vm_disk, 1);
	disk->limits = g_array_new(FALSE, FALSE, sizeof(struct vp_counter_value));
	disk->file = file ? g_strdup(file->path) : NULL;
	disk->storage = file ? vp_descriptors_storage(open, file) : NULL;
	g_ptr_array_add(disks, disk);
	return disk;
}

static char *text_or_null(void *node, const char *xpath)
{
	g_autofree char *text = vp_xml_text(node, xpath);
	return *text ? g_steal_pointer(&text) : NULL;
}

static void add_limit(struct vp_vm_disk *disk, enum vp_counter counter, uint64_t number)
{
	g_array_append_vals(disk->limits,
			    &(struct vp_counter_value){ .counter = counter, .number = number }, 1);
}

/* `element` is an <iotune> or a <throttlegroup>, which have the same children. */
static void add_limits(struct vp_vm_disk *disk, void *element)
{
	disk->group = text_or_null(element, "group_name");
	VP_EACH_COUNTER_OF(counter, &vp_disks_reader)
	{
		const char *key = vp_counter_rows[counter].key;
		g_autofree char *text = key ? vp_xml_text(element, key) : NULL;
		uint64_t number = text ? g_ascii_strtoull(text, NULL, 10) : 0;
		if (number)
			add_limit(disk, counter, number);
	}
}

static void find_limits(struct vp_vm_disk *disk, void *element)
{
	g_autoptr(GPtrArray) iotune = vp_xml_nodes(element, "iotune");
	if (iotune->len) {
		add_limits(disk, iotune->pdata[0]);
		return;
	}
	/* libvirt 11.2 added these. */
	g_autofree char *wanted = text_or_null(element, "throttlefilters/throttlefilter/@group");
	if (!wanted)
		return;
	g_autoptr(GPtrArray) groups = vp_xml_nodes(element, "/domain/throttlegroups/throttlegroup");
	VP_EACH(void, group, groups) {
		g_autofree char *name = vp_xml_text(group, "group_name");
		if (!disk->group && !strcmp(name, wanted)) {
			add_limits(disk, group);
			add_limit(disk, VP_COUNTER_DISK_HAS_FILTER, 1);
		}
	}
}

/* A disk of a storage pool has its path only in the statistics. */
static const char *path_in_stats(const struct vp_parameters *stats, const char *disk)
{
	bool is_its = false;
	for (int i = 0; i < stats->count; i++) {
		const virTypedParameter *item = &stats->items[i];
		if (item->type != VIR_TYPED_PARAM_STRING)
			continue;
		if (g_pattern_match_simple("block.*.name", item->field))
			is_its = !strcmp(item->value.s, disk);
		else if (is_its && g_pattern_match_simple("block.*.path", item->field))
			return item->value.s;
	}
	return NULL;
}

static void add_from_xml(GPtrArray *disks, const struct vp_polled_vm *vm,
			 const struct vp_descriptors *open)
{
	g_autoptr(GPtrArray) elements = vp_xml_nodes(vm->xml, "/domain/devices/disk[source/@*]");
	g_ptr_array_set_size(elements, (int)MIN(elements->len, MOST_DISKS));
	VP_EACH(void, element, elements) {
		char *name = vp_xml_text(element, "target/@dev");
		char *path = text_or_null(element, "source/@file | source/@dev");
		path = path ? path : g_strdup(path_in_stats(&vm->stats, name));
		struct vp_vm_disk *disk = add_disk(
			disks, open, path && open ? vp_descriptors_find(open, path) : NULL);
		disk->name = name;
		disk->source = path ? path : vp_xml_text(element, "source/@name | source/@volume");
		disk->protocol = text_or_null(element, "source/@protocol");
		find_limits(disk, element);
	}
}

static struct vp_vm_disk *disk_named(const GPtrArray *disks, const char *name)
{
	VP_EACH(struct vp_vm_disk, disk, disks)
		if (!g_strcmp0(disk->name, name))
			return disk;
	return NULL;
}

static void add_from_descriptors(GPtrArray *disks, const struct vp_descriptors *open)
{
	g_autoptr(GPtrArray) images = vp_descriptors_images(open);
	g_ptr_array_set_size(images, (int)MIN(images->len, MOST_DISKS));
	VP_EACH(const struct vp_open_file, file, images) {
		const char *name = strrchr(file->path, '/') + 1;
		name = disk_named(disks, name) ? file->path : name;
		struct vp_vm_disk *disk = add_disk(disks, open, file);
		disk->name = vp_printable(name, 255);
		disk->source = g_strdup(file->path);
	}
}

static void refresh(struct vp_vm_disks *state, const char *root, const struct vp_polled_vm *vm,
		    uint64_t now)
{
	VP_AUTO(vp_descriptors_freep)
	struct vp_descriptors *open = vp_descriptors_read(root, vm->pid);
	g_autoptr(GPtrArray) earlier = state->disks;
	*state = (struct vp_vm_disks){ .refresh_at = now + REFRESH_NS,
				       .xml_generation = vm->xml_generation };
	/* libvirt will give its disks other names than their files have. */
	if (!vm->xml && (!open || vm->uri))
		return;
	state->disks = g_ptr_array_new_with_free_func(free_disk);
	if (vm->xml)
		add_from_xml(state->disks, vm, open);
	else
		add_from_descriptors(state->disks, open);
	VP_EACH(struct vp_vm_disk, disk, state->disks) {
		const struct vp_vm_disk *same = earlier ? disk_named(earlier, disk->name) : NULL;
		disk->stuck_ns = same ? same->stuck_ns : 0;
	}
}

static void set_jobs(GPtrArray *disks, void *document, const char *jobs, const char *disk_of_job,
		     const char *type_of_job)
{
	VP_EACH(struct vp_vm_disk, disk, disks) {
		g_free(disk->job);
		disk->job = g_strdup("");
	}
	g_autoptr(GPtrArray) elements = document ? vp_xml_nodes(document, jobs) : g_ptr_array_new();
	VP_EACH(void, element, elements) {
		g_autofree char *name = vp_xml_text(element, disk_of_job);
		struct vp_vm_disk *disk = disk_named(disks, name);
		if (disk) {
			g_free(disk->job);
			disk->job = vp_xml_text(element, type_of_job);
		}
	}
}

/* virDomainGetBlockJobInfo() waits for the domain's lock and for QEMU's monitor, once for each
 * disk. The daemon's status file lists the same jobs, and the XML is fetched anew whenever it
 * changes. */
static bool read_jobs_from_status(struct vp_vm_disks *state, const char *root,
				  const struct vp_polled_vm *vm)
{
	g_autofree char *directory =
		strstr(vm->uri, "/session")
			? g_build_filename(g_get_user_runtime_dir(), "libvirt/qemu/run", NULL)
			: g_strconcat(root, "/run/libvirt/qemu", NULL);
	g_autofree char *name = g_strconcat(vm->domain, ".xml", NULL);
	g_autofree char *text = vp_read_text(directory, name);
	g_autofree char *its_pid = g_strdup_printf(" pid='%u'>", vm->pid);
	if (!text || !strstr(text, its_pid))
		return false;
	xmlDocPtr status = strstr(text, "<blockjob ")
				   ? xmlReadMemory(text, (int)strlen(text), NULL, NULL,
						   XML_PARSE_NONET | XML_PARSE_NOERROR)
				   : NULL;
	set_jobs(state->disks, status, "/domstatus/blockjobs/blockjob", "disk/@dst", "@type");
	xmlFreeDoc(status);
	return true;
}

const GPtrArray *vp_vm_disks_get(struct vp_vm_disks *disks, const char *root,
				 const struct vp_polled_vm *vm, uint64_t now)
{
	if (now < disks->refresh_at && disks->xml_generation == vm->xml_generation)
		return disks->disks;
	refresh(disks, root, vm, now);
	if (vm->xml && disks->disks &&
	    !(vm->uri && vm->domain && read_jobs_from_status(disks, root, vm)))
		set_jobs(disks->disks, vm->xml, "/domain/devices/disk[mirror]", "target/@dev",
			 "mirror/@job");
	return disks->disks;
}

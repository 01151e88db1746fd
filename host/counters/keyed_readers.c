/* The readers that find a counter by its row's key alone: in libvirt's typed parameters, in the
 * live XML, and in files. reader.h says how each key is spelled. */
#include "host/base/files.h"
#include "host/base/string_hash.h"
#include "host/counters/reader.h"

/* A libvirt in a pod is not trusted to list a sane number of devices. */
#define MAX_DEVICES 256

/* Returns the row of each of libvirt's keys. */
static GHashTable *rows_by_key(void)
{
	GHashTable *rows = g_hash_table_new(vp_string_hash, g_str_equal);
	VP_EACH_COUNTER_OF(counter, &vp_libvirt_reader)
	if (vp_counter_rows[counter].key)
		g_hash_table_insert(rows, (char *)vp_counter_rows[counter].key,
				    GUINT_TO_POINTER(counter));
	return rows;
}

static void put_parameter(struct vp_poll *poll, struct vp_owner owner, const char *key,
			  const virTypedParameter *parameter)
{
	enum vp_counter counter = GPOINTER_TO_UINT(g_hash_table_lookup(poll->state, key));
	uint64_t number;
	if (counter && vp_counter_rows[counter].kind != VP_KIND_TEXT) {
		if (vp_parameter_number(parameter, &number))
			vp_poll_put(poll, owner, counter, number);
	} else if (counter && parameter->type == VIR_TYPED_PARAM_STRING) {
		vp_reading_put_text(poll->reading, owner, counter, parameter->value.s);
	}
}

/* A device's parameters are GROUP.INDEX.FIELD, and its name comes before the others. */
static void put_statistics(struct vp_poll *poll, const struct vp_polled_vm *vm)
{
	const char *name = NULL, *named = "";
	for (int i = 0; i < vm->stats.count; i++) {
		const virTypedParameter *parameter = &vm->stats.items[i];
		const char *field = parameter->field;
		int group = (int)strcspn(field, ".");
		if (!field[group] || !g_ascii_isdigit(field[group + 1])) {
			put_parameter(poll, VP_OF_VM(vm->pid), field, parameter);
			continue;
		}
		char *rest, key[VIR_TYPED_PARAM_FIELD_LENGTH + 1];
		guint64 index = g_ascii_strtoull(field + group + 1, &rest, 10);
		if (!strcmp(rest, ".name") && parameter->type == VIR_TYPED_PARAM_STRING) {
			name = parameter->value.s;
			named = field;
		}
		g_snprintf(key, sizeof(key), "%.*s.#%s", group, field, rest);
		if (index < MAX_DEVICES && !strncmp(named, field, (size_t)(rest - field) + 1))
			put_parameter(poll, VP_OF_NAME(vm->pid, name), key, parameter);
	}
}

/* virsh takes a number for a domain's id, and a word that starts with a dash for an option. */
static void put_domain(struct vp_poll *poll, const struct vp_polled_vm *vm)
{
	const char *name = vm->domain;
	bool is_ambiguous = name && (strchr("-+", name[0]) || !name[strspn(name, G_CSET_DIGITS)]);
	g_autofree char *uuid = is_ambiguous ? vp_xml_text(vm->xml, "/domain/uuid") : NULL;
	vp_reading_put_text(poll->reading, VP_OF_VM(vm->pid), VP_COUNTER_DOMAIN,
			    uuid ? uuid : name);
}

static void read_libvirt(struct vp_poll *poll, const struct vp_polled_vm *vm, void **state)
{
	(void)state;
	poll->state = poll->state ? poll->state : rows_by_key();
	put_domain(poll, vm);
	vp_reading_put_text(poll->reading, VP_OF_VM(vm->pid), VP_COUNTER_URI, vm->uri);
	vp_reading_put_text(poll->reading, VP_OF_VM(vm->pid), VP_COUNTER_JOB, vm->job_name);
	put_statistics(poll, vm);
	for (int i = 0; i < vm->job.count; i++) {
		g_autofree char *key = g_strconcat("job.", vm->job.items[i].field, NULL);
		put_parameter(poll, VP_OF_VM(vm->pid), key, &vm->job.items[i]);
	}
	if (!vm->no_libvirt)
		return;
	bool is_reported[VP_AREAS] = { 0 };
	VP_EACH_COUNTER_OF(counter, &vp_libvirt_reader)
	{
		const struct vp_counter_row *row = &vp_counter_rows[counter];
		if (!row->key || row->is_hidden || is_reported[row->area])
			continue;
		vp_poll_unread(poll, vm->pid, row->area, "%s", vm->no_libvirt);
		is_reported[row->area] = true;
	}
}

const struct vp_counter_reader vp_libvirt_reader = {
	.name = "libvirt",
	.read_vm = read_libvirt,
	.free_state = (GDestroyNotify)g_hash_table_unref,
};

/* The values that one generation of a VM's XML gives. */
struct settings {
	unsigned generation;
	struct vp_reading *values;
};

static void free_settings(void *settings)
{
	vp_reading_free(((struct settings *)settings)->values);
	g_free(settings);
}

static void evaluate_scope(struct vp_poll *poll, struct vp_owner owner, enum vp_scope scope,
			   void *node)
{
	VP_EACH_COUNTER_OF(counter, &vp_xml_reader)
	{
		const struct vp_counter_row *row = &vp_counter_rows[counter];
		g_autofree char *text = row->scope == scope ? vp_xml_text(node, row->key) : NULL;
		uint64_t number;
		if (row->kind == VP_KIND_TEXT)
			vp_reading_put_text(poll->reading, owner, counter, text);
		else if (vp_text_number(text, NULL, &number))
			vp_poll_put(poll, owner, counter, number);
	}
}

static void evaluate_devices(struct vp_poll *poll, const struct vp_polled_vm *vm,
			     enum vp_scope scope, const char *xpath)
{
	g_autoptr(GPtrArray) nodes = vp_xml_nodes(vm->xml, xpath);
	for (guint i = 0; i < MIN(nodes->len, MAX_DEVICES); i++) {
		g_autofree char *name = vp_xml_text(nodes->pdata[i], "target/@dev");
		if (name[0])
			evaluate_scope(poll, VP_OF_NAME(vm->pid, name), scope, nodes->pdata[i]);
	}
}

static void read_xml(struct vp_poll *poll, const struct vp_polled_vm *vm, void **state)
{
	if (!vm->xml) {
		vp_poll_unread(poll, vm->pid, VP_AREA_SETUP, "%s",
			       vm->no_libvirt ? vm->no_libvirt : "libvirt gave no XML of it");
		return;
	}
	struct settings *settings = *state = *state ? *state : g_new0(struct settings, 1);
	if (!settings->values || settings->generation != vm->xml_generation) {
		vp_reading_free(settings->values);
		*settings =
			(struct settings){ vm->xml_generation, vp_reading_new(VP_PACE_STEADY, 0) };
		struct vp_poll own = { .reading = settings->values };
		evaluate_scope(&own, VP_OF_VM(vm->pid), VP_SCOPE_VM, vm->xml);
		evaluate_devices(&own, vm, VP_SCOPE_DISK, "/domain/devices/disk[source/@*]");
		evaluate_devices(&own, vm, VP_SCOPE_INTERFACE, "/domain/devices/interface");
	}
	for (guint i = 0; i < settings->values->values->len; i++) {
		const struct vp_counter_value *v =
			&g_array_index(settings->values->values, struct vp_counter_value, i);
		if (v->text)
			vp_reading_put_text(poll->reading, v->owner, v->counter, v->text);
		else
			vp_reading_put(poll->reading, v->owner, v->counter, v->number);
	}
}

const struct vp_counter_reader vp_xml_reader = {
	.name = "xml",
	.read_vm = read_xml,
	.free_vm_state = free_settings,
};

/* Reads the rows whose keys start with `prefix`, and each file once. */
static void read_files(struct vp_poll *poll, struct vp_owner owner, const char *prefix,
		       const char *directory)
{
	g_autoptr(GHashTable) texts =
		g_hash_table_new_full(vp_string_hash, g_str_equal, g_free, g_free);
	VP_EACH_COUNTER_OF(counter, &vp_file_reader)
	{
		const char *key = vp_counter_rows[counter].key;
		if (!directory || !g_str_has_prefix(key, prefix))
			continue;
		g_auto(GStrv) parts = g_strsplit(key + strlen(prefix), ":", 2);
		if (!g_hash_table_contains(texts, parts[0]))
			g_hash_table_insert(texts, g_strdup(parts[0]),
					    vp_read_text(directory, parts[0]));
		const char *text = g_hash_table_lookup(texts, parts[0]);
		uint64_t number;
		if (vp_counter_rows[counter].kind == VP_KIND_TEXT) {
			g_autofree char *line = text ? g_strndup(text, strcspn(text, "\n")) : NULL;
			vp_reading_put_text(poll->reading, owner, counter, line);
		} else if (vp_text_number(text, parts[1], &number)) {
			vp_poll_put(poll, owner, counter, number);
		}
	}
}

static void read_files_of_host(struct vp_poll *poll)
{
	read_files(poll, VP_OF_HOST, "/", poll->root[0] ? poll->root : "/");
}

static void read_files_of_vm(struct vp_poll *poll, const struct vp_polled_vm *vm, void **state)
{
	(void)state;
	read_files(poll, VP_OF_VM(vm->pid), "$proc/", vm->proc);
	read_files(poll, VP_OF_VM(vm->pid), "$cgroup/", vm->cgroup);
}

const struct vp_counter_reader vp_file_reader = {
	.name = "file",
	.begin = read_files_of_host,
	.read_vm = read_files_of_vm,
};

/* Everything here goes by lists of what may stay, so that what perf or virt-perf adds to a profile
 * later is left out. Of the host's work for the VM only the amount stays, in extract_threads.c: its
 * addresses would show the VM's owner where the host's kernel lies. */
#include "host/profile/make/extract.h"

#include "common/sideband.h"
#include "host/base/files.h"
#include "host/base/perf_tool.h"
#include "host/base/string_hash.h"
#include "host/base/symbol_cache.h"
#include "host/counters/series.h"
#include "host/perfdata/writer.h"
#include "host/profile/analyse.h"
#include "host/profile/input.h"
#include "host/profile/make/extract_threads.h"
#include "host/profile/output.h"
#include "host/profile/sites.h"
#include "host/profile/tables.h"

/* inject has emptied a guest sample's registers and stack, which were the VMM's. */
#define HARMLESS_FIELDS                                                                 \
	(PERF_SAMPLE_IDENTIFIER | PERF_SAMPLE_IP | PERF_SAMPLE_TID | PERF_SAMPLE_TIME | \
	 PERF_SAMPLE_ADDR | PERF_SAMPLE_ID | PERF_SAMPLE_STREAM_ID | PERF_SAMPLE_CPU |  \
	 PERF_SAMPLE_PERIOD | PERF_SAMPLE_CALLCHAIN | PERF_SAMPLE_REGS_USER |           \
	 PERF_SAMPLE_STACK_USER | PERF_SAMPLE_DATA_SRC)

struct extractor {
	const char *input, *directory; /* the latter is NULL for a single file */
	const struct vp_selection *selection;
	struct vp_times *times;
	const struct vp_accounting *accounting; /* of those times */
	GHashTable *machines;			/* of the selected VMs, which have records */
	GHashTable *build_ids;			/* of their maps, in hex */
	struct vp_reader *reader;
	struct vp_output *output;
	struct vp_writer *writer; /* while the data is written */
	uint64_t samples;
};

static void clear_extractor(struct extractor *x)
{
	vp_output_free(x->output);
	vp_reader_free(x->reader);
	g_hash_table_unref(x->build_ids);
	g_hash_table_unref(x->machines);
	vp_times_free(x->times);
}

static bool is_selected(const struct extractor *x, uint32_t machine_pid)
{
	return machine_pid && vp_selection_has_pid(x->selection, vp_vmm_pid_of(machine_pid));
}

/* A name does not prove that two processes are one VM: another user's can have it too. */
static int refuse_if_ambiguous(const struct extractor *x, const char *word, struct vp_error *err)
{
	const struct vp_vm_identity *first = NULL;
	bool is_sure = true;
	g_autoptr(GString) choices = g_string_new(NULL);
	VP_EACH(const struct vp_vm_identity, vm, vp_vm_names_all(x->accounting->names)) {
		enum vp_vm_match match =
			strcmp(word, VP_HOST_LABEL) != 0 ? vp_vm_match(vm, word) : VP_MATCH_NONE;
		if (match == VP_MATCH_NAME_AND_PID)
			return 0;
		if (match == VP_MATCH_NONE)
			continue;
		is_sure &= match != VP_MATCH_GUESS &&
			   (!first || (vm->uuid && !g_strcmp0(vm->uuid, first->uuid)));
		g_string_append_printf(choices, " --vm '%s (pid %u)'", vm->name, vm->pid);
		first = first ? first : vm;
	}
	if (!first)
		return vp_error_set(err, EINVAL, "--extract takes a VM, and '%s' is the host",
				    word);
	return is_sure ? 0
		       : vp_error_set(
				 err, EINVAL,
				 "'%s' is ambiguous in %s, and may stand for another owner's VM; "
				 "give those that are meant of:%s",
				 word, x->input, choices->str);
}

static int select_vms(struct extractor *x, struct vp_selection *selection, struct vp_reader *reader,
		      struct vp_error *err)
{
	VP_TRY(vp_profile_analyse(reader, selection, 0, &x->times, err));
	x->accounting = x->times->accounting;
	if (x->accounting->not_injected)
		return vp_error_set(
			err, EINVAL,
			"--extract takes a finished profile; run 'virt-perf inject' on %s "
			"without it first",
			x->input);
	for (char **word = selection->vms; *word; word++)
		VP_TRY(refuse_if_ambiguous(x, *word, err));
	return 0;
}

/* An event that has no samples left must stay, since a guest's maps may bear its ids. */
static void trim_event(const struct extractor *x, const struct vp_header *h, struct vp_evsel *event)
{
	for (guint i = event->ids->len; i--;) {
		const struct vp_id_owner *owner =
			g_hash_table_lookup(h->owners, &g_array_index(event->ids, uint64_t, i));
		if (owner && owner->machine_pid && !is_selected(x, owner->machine_pid))
			g_array_remove_index(event->ids, i);
	}
	event->recorded_id_count = event->ids->len;
	if (vp_evsel_samples_cpu(event))
		return;
	event->attr.type = PERF_TYPE_SOFTWARE;
	event->attr.config = PERF_COUNT_SW_DUMMY;
	event->attr.config1 = 0; /* a breakpoint's address */
	memcpy(event->stored_attr.data, &event->attr, PERF_ATTR_SIZE_VER0);
	g_free(event->name);
	event->name = g_strdup("dummy");
}

static void trim_header(const struct extractor *x, struct vp_header *h)
{
	VP_EACH(struct vp_evsel, event, h->events)
		trim_event(x, h, event);
	VP_AUTO_BUFFER own_ids = { 0 };
	struct vp_cursor table = vp_header_feature(h, VP_FEATURE_BUILD_ID);
	struct vp_build_id_entry entry;
	for (struct vp_record record; vp_build_id_next(&table, &entry, &record);)
		if (vp_record_is_guest(&record) && is_selected(x, entry.pid))
			vp_buffer_put(&own_ids, record.data, record.size);
	for (unsigned feature = 0; feature < VP_FEATURE_COUNT; feature++)
		if (!vp_feature_is_harmless(feature))
			vp_header_drop_feature(h, feature);
	if (own_ids.len)
		vp_buffer_put(vp_header_edit_feature(h, VP_FEATURE_BUILD_ID), own_ids.data,
			      own_ids.len);
}

static int copy_if_selected(const struct vp_record *record, void *context, struct vp_error *err)
{
	struct extractor *x = context;
	if (record->type == VP_RECORD_FINISHED_ROUND ||
	    is_selected(x, vp_id_index_machine(record))) {
		vp_writer_put_tool_record(x->writer, record);
		vp_progress(NULL, "reading the profile", vp_reader_progress(x->reader),
			    vp_reader_info(x->reader)->size, VP_UNIT_BYTES);
	}
	if (record->type >= VP_RECORD_FIRST_OF_TOOL || !vp_record_is_guest(record))
		return 0;
	const struct vp_id_owner *owner = vp_header_owner(vp_reader_header(x->reader), record);
	if (!is_selected(x, owner->machine_pid))
		return 0;
	struct vp_task_event event;
	struct vp_file_identity identity;
	if (record->type == PERF_RECORD_SAMPLE) {
		/* A tracepoint's data can be about any task. */
		if (!vp_evsel_samples_cpu(owner->event))
			return 0;
		if (owner->event->attr.sample_type & ~(uint64_t)HARMLESS_FIELDS)
			return vp_error_set(
				err, ENOTSUP,
				"the samples of %s hold counters, branches or raw data, "
				"which cover more than one VM; record without :S, -b and -R",
				x->input);
		x->samples++;
	} else if (!vp_sideband_parse(record->type, record->misc, vp_record_body(record), &event,
				      &identity)) {
		return 0;
	} else {
		g_hash_table_add(x->machines, GUINT_TO_POINTER(owner->machine_pid));
		if (identity.id.len)
			g_hash_table_add(x->build_ids, g_strdup(vp_buildid_hex(&identity.id).text));
	}
	vp_writer_put_records(x->writer, record->data, record->size);
	return 0;
}

/* Copies ROOT/NAME to UNDER/NAME in the output, if it is there. */
static int copy_entry(const struct extractor *x, const char *root, const char *name,
		      const char *under, struct vp_error *err)
{
	g_autofree char *from = g_build_filename(root, name, NULL);
	g_autofree char *to = g_build_filename(x->output->staging, under, name, NULL);
	g_autofree char *parent = g_path_get_dirname(to);
	if (access(from, F_OK) < 0)
		return 0;
	if (g_mkdir_with_parents(parent, 0700) < 0)
		return vp_error_errno(err, "cannot create %s", parent);
	return vp_copy_tree(from, to, err);
}

static int copy_symbols(const struct extractor *x, struct vp_error *err)
{
	GHashTableIter each;
	g_hash_table_iter_init(&each, x->machines);
	for (void *pid; x->directory && g_hash_table_iter_next(&each, &pid, NULL);) {
		g_autofree char *name = g_strdup_printf("kcore_dir__%u", GPOINTER_TO_UINT(pid));
		VP_TRY(copy_entry(x, x->directory, name, "", err));
	}
	g_autofree char *cache =
		x->directory ? g_build_filename(x->directory, ".debug", NULL) : vp_perf_cache_dir();
	g_hash_table_iter_init(&each, x->build_ids);
	for (char *id; g_hash_table_iter_next(&each, (void **)&id, NULL);) {
		g_autofree char *entry = g_build_filename("virt-perf", id, NULL);
		g_autofree char *link = g_strdup_printf(".build-id/%.2s/%s", id, id + 2);
		VP_TRY(copy_entry(x, cache, entry, ".debug", err));
		VP_TRY(copy_entry(x, cache, link, ".debug", err));
	}
	vp_symbol_cache_share(x->output->staging, x->output->staging);
	return 0;
}

static int load_table(const struct extractor *x, const char *table, json_object **rows,
		      struct vp_error *err)
{
	int r = x->directory ? vp_table_load(x->directory, table, rows, err) : 0;
	return r == -ENOENT ? 0 : r;
}

/* Of the host's counters only the times of the readings stay. */
static int copy_rows(const struct extractor *x, const char *table, const char *pid_key,
		     struct vp_error *err)
{
	g_autoptr(json_object) rows = NULL;
	VP_TRY(load_table(x, table, &rows, err));
	if (!rows)
		return 0;
	json_object *kept = json_object_new_array();
	for (size_t i = 0; i < vp_json_length(rows); i++) {
		json_object *row = json_object_array_get_idx(rows, i);
		const char *name = vp_json_text(row, "name");
		bool is_for_owner = strcmp(table, VP_COUNTERS_TABLE) != 0 ||
				    vp_counter_is_for_owner(vp_counter_stored_as(name));
		if ((is_for_owner && is_selected(x, (uint32_t)vp_json_number(row, pid_key))) ||
		    !g_strcmp0(name, VP_TIME_ROW))
			json_object_array_add(kept, json_object_get(row));
	}
	return vp_table_save(x->output->staging, table, kept, err);
}

static bool has_number(json_object *array, uint64_t number)
{
	for (size_t i = 0; i < vp_json_length(array); i++)
		if (json_object_get_uint64(json_object_array_get_idx(array, i)) == number)
			return true;
	return false;
}

/* The row lists every vCPU, also one that only its thread's name has shown. */
static json_object *row_of_vm(const struct vp_vm_account *vm, json_object *rows)
{
	json_object *row = NULL;
	for (size_t i = 0; !row && i < vp_json_length(rows); i++)
		if (vp_json_number(json_object_array_get_idx(rows, i), "pid") == vm->pid)
			row = json_object_get(json_object_array_get_idx(rows, i));
	row = row ? row : json_object_new_object();
	vp_json_set_text(row, "vm", vm->name);
	vp_json_set_number(row, "pid", vm->pid);
	if (!vp_json_member(row, "vcpu_tids", json_type_array))
		json_object_object_add(row, "vcpu_tids", json_object_new_array());
	json_object *tids = vp_json_member(row, "vcpu_tids", json_type_array);
	VP_EACH(const struct vp_thread_account, vcpu, vm->vcpus)
		if (!has_number(tids, vcpu->tid))
			json_object_array_add(tids, json_object_new_uint64(vcpu->tid));
	return row;
}

static int save_vms(const struct extractor *x, struct vp_error *err)
{
	g_autoptr(json_object) rows = NULL;
	VP_TRY(load_table(x, VP_VMS_TABLE, &rows, err));
	json_object *kept = json_object_new_array();
	VP_EACH(const struct vp_vm_account, vm, x->accounting->vms)
		if (is_selected(x, vm->pid))
			json_object_array_add(kept, row_of_vm(vm, rows));
	return vp_table_save(x->output->staging, VP_VMS_TABLE, kept, err);
}

static int copy_sites(const struct extractor *x, struct vp_error *err)
{
	VP_AUTO(vp_sites_freep) struct vp_sites *all = NULL;
	VP_TRY(vp_sites_load(x->directory, &all, err));
	if (!all)
		return 0;
	VP_AUTO(vp_sites_freep) struct vp_sites *own = vp_sites_new();
	VP_EACH(const struct vp_thread_account, thread, x->accounting->threads.all)
		if (thread->is_vcpu && thread->vm && is_selected(x, thread->vm->pid))
			vp_sites_copy_thread(all, thread->tid, thread->life, own);
	return vp_sites_save(own, x->output->staging, err);
}

static int skip(const struct vp_record *record, void *context, struct vp_error *err)
{
	(void)record, (void)context, (void)err;
	return 0;
}

static int write_data(struct extractor *x, const struct vp_reader *profile, bool compress,
		      struct vp_error *err)
{
	/* This reader goes to the end first, so that its header knows the machine of every id. */
	VP_AUTO(vp_reader_freep) struct vp_reader *whole = NULL;
	VP_TRY(vp_profile_reopen_data(profile, &whole, err));
	VP_TRY(vp_reader_each(whole, skip, NULL, err));
	trim_header(x, vp_reader_header(whole));
	x->output->recorded_at = vp_reader_info(whole)->mtime_ns;
	VP_TRY(vp_reader_reopen(whole, &x->reader, err));
	VP_AUTO(vp_writer_freep)
	struct vp_writer *writer = x->writer = vp_writer_new(
		vp_reader_header(whole),
		&(struct vp_writer_options){ x->output->fd, x->output->path, false, compress });
	int r = vp_reader_each(x->reader, copy_if_selected, x, err);
	vp_progress_done(NULL);
	return r < 0 ? r : vp_writer_finish(writer, err);
}

int vp_profile_extract(struct vp_selection *selection, const char *output, bool compress,
		       uint64_t *samples, struct vp_error *err)
{
	VP_AUTO(vp_reader_freep) struct vp_reader *profile = NULL;
	VP_TRY(vp_selection_open(selection, &profile, err));
	VP_AUTO(clear_extractor)
	struct extractor x = { .input = selection->profile,
			       .directory = vp_reader_info(profile)->directory,
			       .selection = selection,
			       .machines = g_hash_table_new(NULL, NULL),
			       .build_ids = g_hash_table_new_full(vp_string_hash, g_str_equal,
								  g_free, NULL) };
	VP_TRY(select_vms(&x, selection, profile, err));
	VP_TRY(vp_output_open(output, VP_LAYOUT_DIRECTORY, &x.output, err));
	VP_TRY(write_data(&x, profile, compress, err));
	VP_TRY(vp_extract_threads(profile, x.accounting, selection, x.output->staging, compress,
				  err));
	VP_TRY(copy_symbols(&x, err));
	VP_TRY(save_vms(&x, err));
	if (vp_extract_has_all_exits(profile, x.accounting, selection))
		VP_TRY(copy_rows(&x, VP_EXITS_TABLE, "machine_pid", err));
	VP_TRY(copy_rows(&x, VP_COUNTERS_TABLE, "pid", err));
	VP_TRY(copy_sites(&x, err));
	*samples = x.samples;
	return vp_output_commit(x.output, err);
}

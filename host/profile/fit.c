#include "host/profile/fit.h"

#include "common/sideband.h"
#include "host/base/string_hash.h"
#include "host/counters/series.h"
#include "host/perfdata/kvm_trace.h"
#include "host/profile/manifest.h"
#include "host/profile/output.h"
#include "host/profile/tables.h"

#include <stdio.h>

#define SITE_CHANGE_SIZE 24
#define SITE_CHANGE_ROW_AT 20

/* This is what the records have shown so far. */
struct evidence {
	struct vp_reader *reader;
	struct vp_kvm_trace *trace; /* may be NULL */
	struct vp_span samples;
	GHashTable *names; /* of the VMs as their comms have them, by pid */
	uint64_t exits;
	bool has_rounds, is_whole;
};

/* Each table is NULL unless it is to be tested. */
struct suspects {
	const char *directory;
	json_object *vms, *counters, *sites, *exits;
};

static void clear_evidence(struct evidence *e)
{
	g_hash_table_unref(e->names);
	vp_kvm_trace_free(e->trace);
	vp_reader_free(e->reader);
}

static void clear_suspects(struct suspects *s)
{
	json_object_put(s->vms);
	json_object_put(s->counters);
	json_object_put(s->sites);
	json_object_put(s->exits);
}

static int see(const struct vp_record *record, void *context, struct vp_error *err)
{
	(void)err;
	struct evidence *e = context;
	e->has_rounds |= record->type == VP_RECORD_FINISHED_ROUND;
	if (record->type != PERF_RECORD_SAMPLE && record->type != PERF_RECORD_COMM)
		return 0;
	const struct vp_id_owner *owner = vp_header_owner(vp_reader_header(e->reader), record);
	struct vp_task_event comm;
	struct vp_file_identity identity;
	if (record->type == PERF_RECORD_SAMPLE) {
		uint64_t time = vp_record_origin(owner->event, record).time;
		if (time && time != VP_FOREVER)
			e->samples = (struct vp_span){ MIN(e->samples.from, time),
						       MAX(e->samples.until, time + 1) };
		e->exits += e->trace && vp_kvm_trace_kind(e->trace, owner->event) == VP_KVM_EXIT;
	} else if (owner->machine_pid &&
		   vp_sideband_parse(record->type, record->misc, vp_record_body(record), &comm,
				     &identity) &&
		   strchr(comm.name, '/')) {
		g_hash_table_insert(e->names, GUINT_TO_POINTER(vp_vmm_pid_of(owner->machine_pid)),
				    g_strndup(comm.name, strcspn(comm.name, "/")));
	}
	return 0;
}

static bool vms_fit(json_object *rows, const struct evidence *e)
{
	bool has_one = false;
	for (size_t i = 0; i < vp_json_length(rows); i++) {
		json_object *row = json_object_array_get_idx(rows, i);
		const char *name =
			g_hash_table_lookup(e->names, GUINT_TO_POINTER(vp_json_number(row, "pid")));
		if (name && g_strcmp0(name, vp_json_text(row, "vm")) != 0)
			return false;
		has_one |= name != NULL;
	}
	return has_one || !g_hash_table_size(e->names);
}

bool vp_counters_fit(json_object *rows, struct vp_span samples)
{
	for (size_t i = 0; samples.until && i < vp_json_length(rows); i++) {
		json_object *row = json_object_array_get_idx(rows, i),
			    *times = vp_json_member(row, "values", json_type_array);
		size_t count = vp_json_length(times);
		if (count && !g_strcmp0(vp_json_text(row, "name"), VP_TIME_ROW))
			return json_object_get_uint64(json_object_array_get_idx(times, 0)) <
				       samples.until &&
			       json_object_get_uint64(
				       json_object_array_get_idx(times, count - 1)) >= samples.from;
	}
	return true;
}

/* Each change was made for a sample, and each site for a change. Only where the samples come in no
 * order can a change have been left out. */
static bool site_changes_fit(const struct suspects *s, const struct evidence *e)
{
	g_autofree char *path = g_build_filename(s->directory, VP_SITE_CHANGES, NULL);
	FILE *changes = g_file_test(path, G_FILE_TEST_IS_REGULAR) ? fopen(path, "re") : NULL;
	if (!changes)
		return true;
	size_t sites = vp_json_length(s->sites), unused = vp_sub_sat(sites, 1);
	VP_AUTO_BUFFER flags = { 0 };
	vp_buffer_zeros(&flags, sites + 1);
	uint8_t *is_used = flags.data;
	uint64_t earliest = VP_FOREVER;
	for (uint8_t change[SITE_CHANGE_SIZE]; fread(change, sizeof(change), 1, changes) == 1;) {
		size_t site = MIN(vp_load32(change + SITE_CHANGE_ROW_AT), sites);
		unused -= site && site < sites && !is_used[site];
		is_used[site] = true;
		earliest = MIN(earliest, vp_load64(change));
	}
	fclose(changes);
	return !is_used[sites] && (!unused || !e->has_rounds) &&
	       (!e->samples.until || vp_span_has(e->samples, earliest));
}

/* A function without a name may since have got one in only one of the two tables. */
static bool sites_have_exits(json_object *sites, json_object *exits)
{
	g_autoptr(GHashTable) functions = g_hash_table_new(vp_string_hash, g_str_equal);
	for (size_t i = 0; i < vp_json_length(sites); i++) {
		const char *name = vp_json_text(json_object_array_get_idx(sites, i), "function");
		if (name)
			g_hash_table_add(functions, (char *)name);
	}
	for (size_t i = 0; i < vp_json_length(exits); i++) {
		const char *name = vp_json_text(json_object_array_get_idx(exits, i), "function");
		if (name && !g_str_has_prefix(name, "fun_") &&
		    !g_hash_table_contains(functions, name))
			return false;
	}
	return true;
}

static bool exits_fit(json_object *rows, const struct evidence *e)
{
	/* An extracted profile has the table without the tracepoints. */
	if (!e->trace && !vp_reader_header(e->reader)->features[VP_FEATURE_HOSTNAME])
		return true;
	uint64_t count = 0;
	for (size_t i = 0; i < vp_json_length(rows); i++)
		count += vp_json_number(json_object_array_get_idx(rows, i), "count");
	return e->is_whole && count == e->exits;
}

static const char *find_misfit(const struct suspects *s, const struct evidence *e)
{
	if (s->exits && !exits_fit(s->exits, e))
		return VP_EXITS_TABLE;
	if (s->vms && !vms_fit(s->vms, e))
		return VP_VMS_TABLE;
	if (!vp_counters_fit(s->counters, e->samples))
		return VP_COUNTERS_TABLE;
	if (s->sites && !sites_have_exits(s->sites, s->exits))
		return VP_SITES_TABLE;
	return s->sites && !site_changes_fit(s, e) ? VP_SITE_CHANGES : NULL;
}

/* A table that cannot be read is reported by whoever needs it. */
static json_object *load_if_in(GHashTable *names, const char *directory, const char *name)
{
	json_object *rows = NULL;
	struct vp_error ignored;
	if (g_hash_table_contains(names, name))
		vp_table_load(directory, name, &rows, &ignored);
	return rows;
}

static int see_start(struct evidence *e, struct vp_error *err)
{
	for (;;) {
		struct vp_cursor batch;
		VP_TRY(vp_reader_peek(e->reader, &batch, err));
		if (!batch.left)
			return 0;
		for (struct vp_record record; vp_batch_next(&batch, &record);)
			see(&record, e, err);
	}
}

int vp_sidecars_check_fit(const struct vp_reader *profile, GHashTable *names, struct vp_error *err)
{
	const char *directory = vp_reader_info(profile)->directory;
	VP_AUTO(clear_suspects)
	struct suspects s = { directory, load_if_in(names, directory, VP_VMS_TABLE),
			      load_if_in(names, directory, VP_COUNTERS_TABLE),
			      load_if_in(names, directory, VP_SITES_TABLE),
			      load_if_in(names, directory, VP_EXITS_TABLE) };
	if (!s.vms && !s.counters && !s.sites && !s.exits)
		return 0;
	VP_AUTO(clear_evidence)
	struct evidence e = { .trace = vp_kvm_trace_new(vp_reader_header(profile)),
			      .samples.from = VP_FOREVER,
			      .names = g_hash_table_new_full(NULL, NULL, NULL, g_free) };
	VP_TRY(vp_reader_reopen(profile, &e.reader, err));
	VP_TRY(see_start(&e, err));
	if (!find_misfit(&s, &e))
		return 0;
	/* The reader gives the start again. */
	e.exits = 0;
	e.is_whole = true;
	VP_TRY(vp_reader_each(e.reader, see, &e, err));
	const char *misfit = find_misfit(&s, &e);
	return misfit ? vp_sidecar_misfits(directory, misfit, err) : 0;
}

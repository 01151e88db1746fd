#include "host/events/script.h"

#include "common/text.h"
#include "host/base/files.h"
#include "host/base/perf_tool.h"
#include "host/events/namer.h"
#include "host/import/kernel_maps.h"
#include "host/symbols/file_store.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>

#define FIELDS "machine_pid,comm,pid,tid,period,event,ip,sym,dso"
/* With the time in it, what follows the comm is too long for a comm to imitate. */
#define SAMPLE_PATTERN(time)                                                                  \
	"^(?:VM: *([0-9]+) )? *(.*?) +(-?[0-9]+)/(-?[0-9]+) +" time "([0-9]+) +(\\S.*?):(?: " \
	"+|$)(.*)"

/* The groups of SAMPLE_PATTERN. */
enum {
	MACHINE = 1,
	COMM,
	PID,
	TID,
	SECONDS,
	NANOSECONDS,
	PERIOD,
	EVENT,
	REST
};

/* One of the events that perf prints samples of. */
struct script_target {
	const struct vp_evsel *event; /* NULL for a name that only perf knows */
	struct vp_evsel made_up;      /* stands for such a name */
	char *name;		      /* NULL if the recording has none */
	bool is_ambiguous;	      /* another event has the same name */
};

/* perf prints only the name of a sample's event. Where that is ambiguous, the time decides. */
struct sample_time {
	uint64_t time;
	struct script_target *target; /* NULL once the sample has been printed */
};

struct parser {
	struct vp_header *header;
	const struct vp_event_consumer *consumer;
	int status; /* of the consumer */
	struct vp_error *err;
	GPtrArray *targets; /* starts with those of the header's events, in their order */
	GArray *sample_times;
	size_t next_untimed; /* where samples without a time go on, which come in the file's order
			      */
	bool has_time;
	GRegex *sample_line;

	GHashTable *frames;
	struct vp_event sample; /* its evsel is NULL between two samples */
	struct vp_script_names names;
	char *comm;
};

static void clear_parser(struct parser *p)
{
	g_ptr_array_unref(p->targets);
	g_array_unref(p->sample_times);
	g_regex_unref(p->sample_line);
	g_hash_table_unref(p->frames);
	g_free(p->comm);
}

static void free_target(void *target)
{
	g_free(((struct script_target *)target)->name);
	g_free(target);
}

static struct script_target *add_target(struct parser *p, const struct vp_evsel *event,
					const char *name)
{
	struct script_target *target = g_new(struct script_target, 1);
	*target = (struct script_target){ .event = event, .name = g_strdup(name) };
	target->made_up = (struct vp_evsel){ .name = target->name, .index = p->targets->len };
	g_ptr_array_add(p->targets, target);
	return target;
}

static void add_targets(struct parser *p)
{
	VP_EACH(const struct vp_evsel, event, p->header->events) {
		struct script_target *target = add_target(p, event, event->name);
		VP_EACH(const struct vp_evsel, other, p->header->events)
			target->is_ambiguous |=
				other != event && !g_strcmp0(other->name, event->name);
	}
}

static int note_time(const struct vp_record *record, void *context, struct vp_error *err)
{
	(void)err;
	struct parser *p = context;
	if (record->type != PERF_RECORD_SAMPLE)
		return 0;
	const struct vp_evsel *event = vp_header_owner(p->header, record)->event;
	struct sample_time sample = { p->has_time ? vp_record_origin(event, record).time : 0,
				      p->targets->pdata[event->index] };
	if (sample.target->is_ambiguous)
		g_array_append_val(p->sample_times, sample);
	return 0;
}

static int by_time(const void *a, const void *b)
{
	return vp_compare(vp_load64(a), vp_load64(b));
}

static int note_ambiguous_samples(struct parser *p, const struct vp_reader *reader,
				  struct vp_error *err)
{
	bool has_any = false;
	VP_EACH(const struct script_target, target, p->targets)
		has_any |= target->is_ambiguous;
	if (!has_any)
		return 0;
	VP_AUTO(vp_reader_freep) struct vp_reader *again = NULL;
	VP_TRY(vp_reader_reopen(reader, &again, err));
	VP_TRY(vp_reader_each(again, note_time, p, err));
	g_array_sort(p->sample_times, by_time); /* which is stable, as perf's own sorting is */
	return 0;
}

static struct script_target *target_by_time(struct parser *p, const char *name, uint64_t time)
{
	struct sample_time *samples = (void *)p->sample_times->data;
	size_t count = p->sample_times->len;
	size_t i =
		time ? vp_upper_bound(samples, count, sizeof(*samples), time - 1) : p->next_untimed;
	for (; i < count && samples[i].time == time; i++) {
		const char *known = samples[i].target ? samples[i].target->event->name : NULL;
		if (!samples[i].target || (known && strcmp(known, name) != 0))
			continue;
		p->next_untimed += i == p->next_untimed;
		return g_steal_pointer(&samples[i].target);
	}
	return NULL;
}

static struct script_target *find_target(struct parser *p, const char *name, uint64_t time)
{
	struct script_target *named = NULL, *unnamed = NULL;
	VP_EACH(struct script_target, target, p->targets) {
		if (!g_strcmp0(target->name, name))
			named = target;
		else if (target->event && !target->event->name && !target->is_ambiguous)
			unnamed = target;
	}
	if (named && named->event && !named->is_ambiguous)
		return named;
	/* With :S, perf makes up samples for a group's later members, which are in no record. */
	struct script_target *target = target_by_time(p, name, time);
	return target ? target : named ? named : unnamed ? unnamed : add_target(p, NULL, name);
}

/* Returns the " (" before the file's name. The symbol may hold one too, as Node.js's
 * "JS:*handler (/app/x.js:3)" does, and so may the file, as in "/opt/a (x86)/b (deleted)". */
static char *find_file(char *text)
{
	char *nearest = NULL;
	int depth = 0;
	for (char *at = text + strlen(text); at-- > text + 1;) {
		depth += (*at == ')') - (*at == '(');
		if (at[-1] != ' ' || *at != '(' || (at[1] != '/' && at[1] != '['))
			continue;
		if (depth <= 0)
			return at - 1;
		nearest = nearest ? nearest : at - 1;
	}
	return nearest ? nearest : g_strrstr(text, " (");
}

/* "ADDRESS SYMBOL (FILE)", where both names may hold spaces and brackets. */
static void add_frame(struct parser *p, char *text)
{
	char *name;
	uint64_t address = strtoull(text, &name, 16);
	if (*name++ != ' ' || p->names.depth == VP_MAX_STACK_DEPTH)
		return;
	char *file = find_file(name);
	if (file) {
		*file = '\0';
		file += 2;
		file[vp_sub_sat(strlen(file), 1)] = '\0';
	}
	bool in_kernel = address >> 63 || (file && (g_str_has_prefix(file, "[guest.kernel") ||
						    g_str_has_prefix(file, "[kernel")));
	p->names.frames[p->names.depth++] =
		vp_stack_frames_get(p->frames, p->sample.in_guest, in_kernel,
				    strcmp(name, VP_UNKNOWN_FRAME) != 0 ? name : NULL,
				    g_strcmp0(file, VP_UNKNOWN_FRAME) != 0 ? file : NULL);
}

static void begin_sample(struct parser *p, char **fields)
{
	uint32_t machine_pid = (uint32_t)strtoul(fields[MACHINE], NULL, 10);
	uint32_t pid = (uint32_t)strtoul(fields[PID], NULL, 10);
	uint32_t tid = (uint32_t)strtoul(fields[TID], NULL, 10);
	uint64_t time = strtoull(fields[SECONDS], NULL, 10) * VP_SECOND +
			strtoull(fields[NANOSECONDS], NULL, 10);
	const struct script_target *target = find_target(p, fields[EVENT], time);
	p->sample = (struct vp_event){
		.kind = VP_EVENT_SAMPLE,
		.time = time,
		.pid = machine_pid ? vp_vmm_pid_of(machine_pid) : pid,
		.tid = machine_pid ? 0 : tid,
		.vm_pid = vp_vmm_pid_of(machine_pid),
		.machine_pid = machine_pid,
		.guest_pid = machine_pid ? pid : 0,
		.guest_tid = machine_pid ? tid : 0,
		.period = strtoull(fields[PERIOD], NULL, 10),
		.in_guest = machine_pid,
		.samples_cpu = target->event && vp_evsel_samples_cpu(target->event),
		.evsel = target->event ? target->event : &target->made_up,
		.script = &p->names,
	};
	g_free(p->comm);
	p->names.comm = p->comm =
		g_strdup(machine_pid ? vp_split_guest_comm(fields[COMM], NULL) : fields[COMM]);
	p->names.depth = 0;
	if (fields[REST])
		add_frame(p, fields[REST]);
}

static void end_sample(struct parser *p)
{
	if (p->sample.evsel && !p->status && p->consumer->kinds & VP_EVENTS(VP_EVENT_SAMPLE)) {
		p->sample.in_kernel = p->names.depth && p->names.frames[0]->in_kernel;
		p->status = p->consumer->take(&p->sample, p->consumer->context, p->err);
	}
	p->sample.evsel = NULL;
}

static void parse_line(struct parser *p, char *line)
{
	bool is_frame = line[0] == '\t';
	g_strchomp(line);
	vp_text_defuse(line, strlen(line));
	if (is_frame && line[0]) {
		if (p->sample.evsel)
			add_frame(p, line + 1);
		return;
	}
	end_sample(p);
	g_autoptr(GMatchInfo) match = NULL;
	if (!line[0] || !g_regex_match(p->sample_line, line, 0, &match))
		return;
	g_auto(GStrv) fields = g_match_info_fetch_all(match);
	begin_sample(p, fields);
}

/* The profile's cache has only the symbols of the host's programs, and perf's may have whole files
 * to unwind. So the profile's is used only where it has to be. */
static char *cache_to_use(const struct vp_reader *reader)
{
	const char *directory = vp_reader_info(reader)->directory;
	if (!directory)
		return NULL;
	g_autofree char *of_host = g_build_filename(directory, ".debug", VP_HOST_FOLDER, NULL);
	if (!vp_recorded_here(vp_reader_header(reader)) && access(of_host, F_OK) == 0)
		return g_build_filename(directory, ".debug", NULL);
	g_autofree char *own = g_build_filename(directory, ".debug/virt-perf", NULL);
	g_autoptr(GDir) entries = g_dir_open(own, 0, NULL);
	g_autofree char *usual = vp_perf_cache_dir();
	for (const char *id; entries && (id = g_dir_read_name(entries));) {
		g_autofree char *cached = g_build_filename(usual, "virt-perf", id, NULL);
		if (access(cached, F_OK) < 0)
			return g_build_filename(directory, ".debug", NULL);
	}
	return NULL;
}

/* Without the kernel's build-id, perf would take this machine's kallsyms for any recording. So it
 * is given the one that fits, or an empty one. `*fd` stays -1 where perf may look for itself. */
static int make_kallsyms(const struct vp_reader *reader, int *fd, struct vp_error *err)
{
	VP_AUTO(vp_reader_freep) struct vp_reader *again = NULL;
	VP_TRY(vp_reader_reopen(reader, &again, err));
	VP_AUTO(vp_kernel_maps_freep)
	struct vp_kernel_maps *kernel = vp_kernel_maps_new(vp_reader_header(reader), 0);
	for (bool more = true; more;) {
		struct vp_cursor batch;
		VP_TRY(vp_reader_peek(again, &batch, err));
		more = batch.left;
		for (struct vp_record record; vp_batch_next(&batch, &record);)
			vp_kernel_maps_note(kernel, &record);
	}
	VP_AUTO_BUFFER text = { 0 };
	vp_kernel_maps_read_symbols(kernel, vp_reader_info(reader), &text);
	if (!text.len && vp_listed_build_id(vp_reader_header(reader), 0, VP_HOST_KERNEL_NAME).len)
		return 0;
	VP_TRY(*fd = vp_scratch_file(err));
	int r = vp_write_all(*fd, text.data, text.len);
	return r < 0 ? vp_error_set(err, -r, "cannot write a scratch file (set TMPDIR): %s",
				    g_strerror(-r))
		     : 0;
}

static int start_perf(const struct vp_reader *reader, bool has_time, int complaints, GPid *pid,
		      int *output, struct vp_error *err)
{
	g_autofree char *perf = NULL;
	VP_TRY(vp_perf_find(&perf, err));
	VP_AUTO(vp_closep) int kallsyms = -1;
	VP_TRY(make_kallsyms(reader, &kallsyms, err));
	g_autofree char *cache = cache_to_use(reader);
	g_autofree char *profile = vp_reader_path(reader);
	const char *fields = has_time ? FIELDS ",time" : FIELDS;
	const char *const script[] = {
		"script",      "--force", "--ns",
		"--no-inline", "-i",	  profile,
		"-F",	       fields,	  kallsyms < 0 ? NULL : "--kallsyms=/proc/self/fd/0",
		NULL
	};
	const char *argv[3 + VP_COUNT(script)] = { perf, "--buildid-dir", cache };
	memcpy(&argv[cache ? 3 : 1], script, sizeof(script));
	g_autoptr(GError) error = NULL;
	if (!g_spawn_async_with_pipes_and_fds(NULL, argv, NULL, G_SPAWN_DO_NOT_REAP_CHILD, NULL,
					      NULL, kallsyms, -1, complaints, NULL, NULL, 0, pid,
					      NULL, output, NULL, &error))
		return vp_error_set(err, ENOEXEC, "%s", error->message);
	return 0;
}

static void parse_output(int fd, const char *profile, struct parser *p)
{
	FILE *text = fdopen(fd, "r");
	char *line = NULL;
	vp_progress(profile, "naming stacks with perf script", 0, 0, NULL);
	for (size_t capacity = 0; text && getline(&line, &capacity, text) > 0;)
		parse_line(p, line);
	vp_progress_done(profile);
	free(line);
	end_sample(p);
	if (text)
		fclose(text);
}

static int explain_failure(const char *profile, const struct vp_header *header, int complaints,
			   struct vp_error *err)
{
	char text[400] = "";
	if (pread(complaints, text, sizeof(text) - 1, 0) <= 0)
		g_strlcpy(text, "it gave no reason", sizeof(text));
	g_strstrip(g_strdelimit(text, "\n", ' '));
	struct vp_cursor feature = vp_header_feature(header, VP_FEATURE_VERSION);
	vp_cursor_le32(&feature);
	g_autofree char *recorder = vp_printable(vp_cursor_string(&feature), 40);
	const char *own = vp_perf_version();
	unsigned release = vp_perf_release_of(own);
	if (vp_perf_lacks_guests())
		return vp_error_set(err, EIO,
				    "perf %s cannot read %s, which takes perf 6.0 or later: %s",
				    own, profile, text);
	if (release &&
	    (vp_perf_release_of(recorder) > release || strstr(text, "incompatible file")))
		return vp_error_set(
			err, EIO,
			"perf %s cannot read %s, which is from a newer perf%s%s; set PERF "
			"to one at least as new: %s",
			own, profile, recorder[0] ? ", " : "", recorder, text);
	return vp_error_set(err, EIO, "perf script cannot read %s: %s", profile, text);
}

int vp_script_read(const struct vp_reader *reader, const char *profile,
		   const struct vp_event_consumer *consumer, struct vp_error *err)
{
	VP_AUTO(clear_parser)
	struct parser p = { .header = vp_reader_header(reader),
			    .consumer = consumer,
			    .err = err,
			    .frames = vp_stack_frames_new(),
			    .targets = g_ptr_array_new_with_free_func(free_target),
			    .sample_times = g_array_new(FALSE, FALSE, sizeof(struct sample_time)),
			    .has_time = true };
	VP_EACH(const struct vp_evsel, event, p.header->events)
		p.has_time &= event->at.time != 0;
	p.sample_line = g_regex_new(p.has_time ? SAMPLE_PATTERN("([0-9]+)\\.([0-9]{9}): +")
					       : SAMPLE_PATTERN("()()"),
				    G_REGEX_RAW | G_REGEX_OPTIMIZE, 0, NULL);
	add_targets(&p);
	VP_TRY(note_ambiguous_samples(&p, reader, err));

	VP_AUTO(vp_closep) int complaints = vp_scratch_file(err);
	VP_TRY(complaints);
	GPid pid;
	int output, status = -1;
	VP_TRY(start_perf(reader, p.has_time, complaints, &pid, &output, err));
	parse_output(output, profile, &p);
	waitpid(pid, &status, 0);
	VP_TRY(p.status);
	return status ? explain_failure(profile, p.header, complaints, err) : 0;
}

/* The files that show a change stay open, so following a guest writes nothing to its log. A file is
 * opened only when a module was loaded, or for every poll if qemu-ga may not seek. Those opens have
 * a budget. While it is used up, modules have no names, and only the boot is checked. */
#include "host/source/qga_kernel.h"

#include "common/proc_modules.h"
#include "host/base/string_hash.h"
#include "host/source/qga_files.h"

#define SMALL_FILE 4096
#define MAX_KALLSYMS (128U << 20)
#define MAX_MODULE_LIST (VP_FRAME_MAX / 4)
#define MAX_MODULES 65536
#define MAX_NOTES (64U << 10)
#define UPTIME_STEP (10 * VP_MS)
#define OPENS_AT_ONCE 100
#define OPENS_TO_RESUME 10
#define TIME_FOR_AN_OPEN (900 * VP_SECOND)

struct moment {
	char boot_id[64];
	uint64_t uptime, host_time, error;
};

struct vp_qga_kernel {
	struct vp_qga *qga;
	struct vp_qga_files *files;
	struct vp_capture *capture;
	uint32_t vm;
	struct vp_setup_time *setup_time; /* may be NULL */
	bool has_no_end;
	char *newest_notes; /* the path of the build-id of the module that was loaded last */

	/* These are as the last snapshot found them. */
	struct moment moment; /* its boot id is empty before the first */
	struct vp_buildid id;
	struct vp_digest modules;

	bool runs_vms, has_reported_vms;
	uint64_t beat_at; /* the time of the last heartbeat */

	uint64_t opens, paid_until; /* the opens so far, and when the budget will be whole again */
	bool skips_modules;
	bool snapshot_failed; /* so the files may be of a later boot than `moment` */
};

struct vp_qga_kernel *vp_qga_kernel_new(struct vp_qga *qga, struct vp_capture *capture, uint32_t vm)
{
	struct vp_qga_kernel *k = g_new(struct vp_qga_kernel, 1);
	*k = (struct vp_qga_kernel){ .qga = qga,
				     .files = vp_qga_files_new(qga),
				     .capture = capture,
				     .vm = vm,
				     .newest_notes = g_strdup(""),
				     .opens = vp_qga_opens(qga) };
	return k;
}

void vp_qga_kernel_count_time(struct vp_qga_kernel *k, struct vp_setup_time *t)
{
	k->setup_time = t;
}

void vp_qga_kernel_follow_without_end(struct vp_qga_kernel *k)
{
	k->has_no_end = true;
}

void vp_qga_kernel_free(struct vp_qga_kernel *k)
{
	vp_watchdog_begin(vp_qga_watchdog(k->qga), "waiting for qemu-ga", 1);
	vp_qga_files_free(k->files);
	g_free(k->newest_notes);
	g_free(k);
}

/* A file that the guest lacks reads as empty. */
static int optional(int result, const struct vp_failure *failure)
{
	return result < 0 && failure->recovery == VP_DEGRADE ? 0 : result;
}

static int read_kept(const struct vp_qga_kernel *k, const char *path, size_t limit,
		     struct vp_buffer *out, struct vp_failure *failure)
{
	return optional(vp_qga_files_read(k->files, path, limit, out, failure), failure);
}

static int read_once(const struct vp_qga_kernel *k, const char *path, size_t limit,
		     struct vp_buffer *out, struct vp_failure *failure)
{
	return optional(vp_qga_read_file(k->qga, path, limit, out, failure), failure);
}

static int read_moment(const struct vp_qga_kernel *k, struct moment *m, struct vp_failure *failure)
{
	VP_AUTO_BUFFER text = { 0 };
	VP_TRY(optional(vp_qga_files_read_boot_id(k->files, &text, failure), failure));
	g_strlcpy(m->boot_id, g_strstrip(vp_buffer_text(&text))[0] ? (char *)text.data : "unknown",
		  sizeof(m->boot_id));
	uint64_t before = vp_now();
	VP_TRY(read_kept(k, "/proc/uptime", SMALL_FILE, &text, failure));
	uint64_t half = (vp_now() - before) / 2;
	double seconds = g_ascii_strtod(vp_buffer_text(&text), NULL);
	m->uptime = seconds > 0 && seconds < 1e10 ? (uint64_t)(seconds * 1e9) : 0;
	m->host_time = before + half;
	m->error = half + UPTIME_STEP;
	return 0;
}

/* Without an uptime the boot has no clock, and its times are the host's. */
static uint64_t guest_time(const struct moment *m)
{
	return m->uptime ? m->uptime + (vp_now() - m->host_time) : vp_now();
}

static void store(const struct vp_qga_kernel *k, uint16_t type, struct vp_buffer *payload)
{
	vp_capture_put(k->capture, k->vm, type, payload->data, payload->len);
	payload->len = 0;
}

static void store_clock(const struct vp_qga_kernel *k, const struct moment *m)
{
	if (m->uptime)
		vp_capture_put_clock(k->capture, k->vm, m->uptime, m->host_time, m->error,
				     VP_CLOCK_UPTIME);
}

/* It is not known which process has the VM, so the list has a pid of 0 and is not complete. */
static void store_vmms(struct vp_qga_kernel *k, uint64_t time)
{
	VP_AUTO_BUFFER payload = { 0 };
	vp_vmm_list_encode(&(struct vp_vmm_list){ k->runs_vms ? k->beat_at : time, false },
			   &payload);
	if (k->runs_vms)
		vp_vmm_encode(0, &payload);
	store(k, VP_MSG_VMMS, &payload);
	k->has_reported_vms = k->runs_vms;
}

static void store_heartbeat(struct vp_qga_kernel *k, uint64_t time, uint8_t flags)
{
	if (k->runs_vms != k->has_reported_vms)
		store_vmms(k, time);
	k->beat_at = time;
	VP_AUTO_BUFFER payload = { 0 };
	vp_heartbeat_encode(&(struct vp_heartbeat){ time, flags }, &payload);
	store(k, VP_MSG_HEARTBEAT, &payload);
}

static int read_newest_id(struct vp_qga_kernel *k, struct vp_kernel_part *module,
			  struct vp_failure *failure)
{
	g_autofree char *path =
		g_strdup_printf("/sys/module/%.64s/notes/.note.gnu.build-id", module->name);
	if (strcmp(path, k->newest_notes) != 0) {
		VP_TRY(vp_qga_files_close(k->files, k->newest_notes, failure));
		g_free(k->newest_notes);
		k->newest_notes = g_steal_pointer(&path);
	}
	VP_AUTO_BUFFER notes = { 0 };
	VP_TRY(read_kept(k, k->newest_notes, MAX_NOTES, &notes, failure));
	module->id = vp_buildid_from_notes(notes.data, notes.len);
	return 0;
}

/* Returns a table from each module's name to the sum of the digests of its lines in kallsyms.
 * qemu-ga cannot show that a module was loaded again, and a rebuilt one often gets the old address
 * and size. What matters to names is whether its symbols are the same. */
static GHashTable *digest_symbols(struct vp_buffer *kallsyms)
{
	const char *text = vp_buffer_text(kallsyms);
	GHashTable *sums = g_hash_table_new_full(vp_string_hash, g_str_equal, g_free, g_free);
	for (size_t at = 0, len; at < kallsyms->len && g_hash_table_size(sums) < MAX_MODULES;
	     at += len + 1) {
		const char *line = text + at, *end = memchr(line, '\n', kallsyms->len - at);
		len = end ? (size_t)(end - line) : kallsyms->len - at;
		const char *bracket = len && line[len - 1] == ']' ? memrchr(line, '[', len) : NULL;
		if (!bracket)
			continue;
		g_autofree char *name = g_strndup(bracket + 1, (size_t)(line + len - bracket) - 2);
		uint64_t *sum = g_hash_table_lookup(sums, name);
		if (!sum) {
			sum = g_new0(uint64_t, 1);
			g_hash_table_insert(sums, g_steal_pointer(&name), sum);
		}
		/* The type's letter changes case while a module starts, so it is left out. */
		const char *type = memchr(line, ' ', len);
		if (!type || type + 2 > bracket)
			continue;
		struct vp_digest symbol = vp_digest_of(type + 2, (size_t)(bracket - type) - 2);
		*sum += (vp_load64(symbol.bytes) | 1) * g_ascii_strtoull(line, NULL, 16) +
			vp_load64(symbol.bytes + 8);
	}
	return sums;
}

/* The modules' build-ids are left out. Names do not depend on them, and each would be logged. */
static int read_modules(const struct vp_qga_kernel *k, struct vp_buffer *kallsyms,
			struct vp_buffer *parts, struct vp_failure *failure)
{
	g_autoptr(GHashTable) sums = digest_symbols(kallsyms);
	VP_AUTO_BUFFER list = { 0 };
	VP_TRY(read_kept(k, "/proc/modules", MAX_MODULE_LIST, &list, failure));
	char *text = vp_buffer_text(&list);
	for (struct vp_kernel_part module;
	     parts->len < VP_CHUNK_SIZE && vp_proc_modules_next(&text, &module);) {
		const uint64_t *sum = g_hash_table_lookup(sums, module.name);
		module.instance = sum ? *sum : 0;
		vp_kernel_part_encode(&module, parts);
	}
	return 0;
}

/* Each VM holds a reference to the module of its CPU's vendor. That reveals a nested guest where
 * the host's KVM does not. */
static bool has_kvm_in_use(const char *modules)
{
	return g_regex_match_simple("^kvm_(intel|amd) [0-9]+ [1-9]", modules,
				    G_REGEX_MULTILINE | G_REGEX_RAW, 0);
}

/* The list begins with the module that was loaded last. So a reload either changes its order, or
 * is of that module, whose build-id then shows it. */
static int digest_modules(struct vp_qga_kernel *k, struct vp_digest *digest,
			  struct vp_failure *failure)
{
	VP_AUTO_BUFFER list = { 0 };
	VP_AUTO_BUFFER parts = { 0 };
	VP_TRY(read_kept(k, "/proc/modules", MAX_MODULE_LIST, &list, failure));
	char *text = vp_buffer_text(&list);
	k->runs_vms = has_kvm_in_use(text);
	for (struct vp_kernel_part module; vp_proc_modules_next(&text, &module);) {
		if (!parts.len)
			VP_TRY(read_newest_id(k, &module, failure));
		vp_kernel_part_encode(&module, &parts);
	}
	*digest = vp_digest_of(vp_buffer_text(&parts), parts.len);
	return 0;
}

static int store_welcome(struct vp_qga_kernel *k, const struct moment *m,
			 struct vp_failure *failure)
{
	VP_AUTO_BUFFER release = { 0 };
	VP_AUTO_BUFFER payload = { 0 };
	VP_TRY(read_once(k, "/proc/sys/kernel/osrelease", SMALL_FILE, &release, failure));
	vp_welcome_encode(&(struct vp_welcome){ .version = VP_PROTOCOL_VERSION,
						.now = guest_time(m),
						.agent_version = "",
						.arch = "",
						.release = g_strstrip(vp_buffer_text(&release)),
						.boot_id = m->boot_id },
			  &payload);
	store(k, VP_MSG_WELCOME, &payload);
	k->has_reported_vms = false;
	k->beat_at = 0;
	return 0;
}

static void begin_phase(const struct vp_qga_kernel *k)
{
	vp_watchdog_begin(vp_qga_watchdog(k->qga), "reading its kernel's symbols through qemu-ga",
			  1);
}

static int read_state(struct vp_qga_kernel *k, struct moment *m, struct vp_digest *modules,
		      struct vp_failure *failure)
{
	begin_phase(k);
	VP_TRY(read_moment(k, m, failure));
	return digest_modules(k, modules, failure);
}

/* kallsyms lists BPF programs and trampolines last, after the modules. */
static void cut_generated_code(struct vp_buffer *kallsyms)
{
	static const char *const owners[] = { "\t[bpf]\n", "\t[__builtin__" };
	for (size_t i = 0; i < VP_COUNT(owners) && kallsyms->len; i++) {
		const uint8_t *line =
			memmem(kallsyms->data, kallsyms->len, owners[i], strlen(owners[i]));
		while (line && line > kallsyms->data && line[-1] != '\n')
			line--;
		kallsyms->len = line ? (size_t)(line - kallsyms->data) : kallsyms->len;
	}
}

static void store_report(const struct vp_qga_kernel *k, struct vp_span taken,
			 const struct vp_buffer *parts)
{
	VP_AUTO_BUFFER payload = { 0 };
	vp_kernel_report_encode(&(struct vp_kernel_report){ .began = taken.from,
							    .ended = taken.until,
							    .reference_symbol = "",
							    .id = k->id },
				&payload);
	vp_buffer_put(&payload, parts->data, parts->len);
	store(k, VP_MSG_KERNEL, &payload);
}

int vp_qga_kernel_snapshot(struct vp_qga_kernel *k, bool last, struct vp_failure *failure)
{
	struct moment m;
	/* This is read first, so that a change during the long read is noticed afterwards. */
	struct vp_digest modules;
	k->snapshot_failed = true;
	vp_qga_files_retry_missing(k->files);
	VP_TRY(read_state(k, &m, &modules, failure));
	bool is_new = strcmp(m.boot_id, k->moment.boot_id) != 0;
	struct vp_span taken = { .from = guest_time(&m) };
	VP_AUTO_BUFFER kallsyms = { 0 };
	VP_AUTO_BUFFER parts = { 0 };
	VP_AUTO_BUFFER notes = { 0 };
	vp_setup_time_begin(k->setup_time);
	int r = vp_qga_files_read(k->files, "/proc/kallsyms", MAX_KALLSYMS, &kallsyms, failure);
	vp_setup_time_end(k->setup_time);
	VP_TRY(r);
	taken.until = guest_time(&m);
	if (k->has_no_end)
		cut_generated_code(&kallsyms);
	VP_TRY(read_modules(k, &kallsyms, &parts, failure));
	if (is_new || !k->id.len) {
		VP_TRY(read_once(k, "/sys/kernel/notes", MAX_NOTES, &notes, failure));
		k->id = vp_buildid_from_notes(notes.data, notes.len);
	}
	if (is_new)
		VP_TRY(store_welcome(k, &m, failure));
	store_clock(k, &m);
	for (size_t at = 0; at < kallsyms.len; at += VP_CHUNK_SIZE)
		vp_capture_put(k->capture, k->vm, VP_MSG_KALLSYMS, kallsyms.data + at,
			       MIN(kallsyms.len - at, VP_CHUNK_SIZE));
	store_report(k, taken, &parts);
	k->moment = m;
	k->modules = modules;
	k->skips_modules = k->snapshot_failed = false;
	store_heartbeat(k, taken.until, last ? VP_HEARTBEAT_LAST : 0);
	return 0;
}

/* Returns whether the budget has room for that many more opens. */
static bool may_open(struct vp_qga_kernel *k, unsigned count)
{
	uint64_t now = vp_now(), opens = vp_qga_opens(k->qga);
	k->paid_until = MAX(k->paid_until, now) + (opens - k->opens) * TIME_FOR_AN_OPEN;
	k->opens = opens;
	return k->paid_until - now <= (OPENS_AT_ONCE - count) * TIME_FOR_AN_OPEN;
}

/* The first snapshot confirms the modules' names so far, and an empty one then ends them. */
static int give_up_modules(struct vp_qga_kernel *k, struct vp_failure *failure)
{
	int r = vp_qga_kernel_snapshot(k, false, failure);
	uint64_t now = guest_time(&k->moment);
	store_report(k, (struct vp_span){ now, now }, &(struct vp_buffer){ 0 });
	k->skips_modules = true;
	return r;
}

static int check_boot(struct vp_qga_kernel *k, struct vp_failure *failure)
{
	begin_phase(k);
	int held = vp_qga_files_are_held(k->files, failure);
	VP_TRY(held);
	bool may_have_rebooted =
		!held && !k->snapshot_failed && vp_qga_files_have_boot_id(k->files);
	if (may_have_rebooted || may_open(k, OPENS_TO_RESUME))
		return vp_qga_kernel_snapshot(k, false, failure);
	if (held && !k->snapshot_failed)
		store_heartbeat(k, guest_time(&k->moment), 0);
	return 0;
}

int vp_qga_kernel_check(struct vp_qga_kernel *k, struct vp_failure *failure)
{
	if (k->skips_modules)
		return check_boot(k, failure);
	if (!may_open(k, 1))
		return give_up_modules(k, failure);
	struct moment m;
	struct vp_digest modules;
	VP_TRY(read_state(k, &m, &modules, failure));
	if (strcmp(m.boot_id, k->moment.boot_id) != 0 || !vp_digest_equal(&modules, &k->modules))
		return vp_qga_kernel_snapshot(k, false, failure);
	store_clock(k, &m);
	store_heartbeat(k, guest_time(&m), 0);
	return 0;
}

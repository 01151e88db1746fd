#include "host/source/qga_kernel.h"

#include "common/proc_modules.h"
#include "host/source/qga_files.h"

#define SMALL_FILE 4096
#define MAX_KALLSYMS (128U << 20)
#define MAX_MODULE_LIST (VP_FRAME_MAX / 4)
#define MAX_MODULES 65536
#define UPTIME_STEP (10 * VP_MS)
/* Three round trips for each module's build-id, which names do not depend on. */
#define BUILD_ID_TIME (2 * VP_SECOND)

struct vp_qga_kernel {
	struct vp_qga *qga;
	struct vp_capture *capture;
	uint32_t vm;
	char boot_id[64];	  /* empty before the first snapshot */
	struct vp_digest modules; /* as of that snapshot */
};

struct moment {
	char boot_id[64];
	uint64_t uptime, host_time, error;
};

struct vp_qga_kernel *vp_qga_kernel_new(struct vp_qga *qga, struct vp_capture *capture, uint32_t vm)
{
	struct vp_qga_kernel *k = g_new(struct vp_qga_kernel, 1);
	*k = (struct vp_qga_kernel){ .qga = qga, .capture = capture, .vm = vm };
	return k;
}

void vp_qga_kernel_free(struct vp_qga_kernel *k)
{
	g_free(k);
}

/* A file that the guest lacks reads as empty. */
static int read_optional(struct vp_qga *qga, const char *path, size_t limit, struct vp_buffer *out,
			 struct vp_failure *failure)
{
	int r = vp_qga_read_file(qga, path, limit, out, failure);
	return r < 0 && failure->recovery == VP_DEGRADE ? 0 : r;
}

static int read_moment(struct vp_qga *qga, struct moment *m, struct vp_failure *failure)
{
	VP_AUTO_BUFFER text = { 0 };
	uint64_t before = vp_now();
	VP_TRY(read_optional(qga, "/proc/uptime", SMALL_FILE, &text, failure));
	uint64_t half = (vp_now() - before) / 2;
	double seconds = g_ascii_strtod(vp_buffer_text(&text), NULL);
	*m = (struct moment){ .uptime =
				      seconds > 0 && seconds < 1e10 ? (uint64_t)(seconds * 1e9) : 0,
			      .host_time = before + half,
			      .error = half + UPTIME_STEP };
	VP_TRY(read_optional(qga, "/proc/sys/kernel/random/boot_id", SMALL_FILE, &text, failure));
	g_strlcpy(m->boot_id, g_strstrip(vp_buffer_text(&text))[0] ? (char *)text.data : "unknown",
		  sizeof(m->boot_id));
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

static void store_heartbeat(const struct vp_qga_kernel *k, uint64_t time, uint8_t flags)
{
	VP_AUTO_BUFFER payload = { 0 };
	vp_heartbeat_encode(&(struct vp_heartbeat){ time, flags }, &payload);
	store(k, VP_MSG_HEARTBEAT, &payload);
}

static int read_build_id(struct vp_qga *qga, const char *path, struct vp_buildid *id,
			 struct vp_failure *failure)
{
	VP_AUTO_BUFFER notes = { 0 };
	VP_TRY(read_optional(qga, path, 1 << 16, &notes, failure));
	*id = vp_buildid_from_notes(notes.data, notes.len);
	return 0;
}

static int read_module_id(struct vp_qga *qga, struct vp_kernel_part *module,
			  struct vp_failure *failure)
{
	g_autofree char *path =
		g_strdup_printf("/sys/module/%.64s/notes/.note.gnu.build-id", module->name);
	return read_build_id(qga, path, &module->id, failure);
}

/* Returns a table from each module's name to the sum of the digests of its lines in kallsyms.
 * qemu-ga cannot show that a module was loaded again, and a rebuilt one often gets the old address
 * and size. What matters to names is whether its symbols are the same. */
static GHashTable *digest_symbols(struct vp_buffer *kallsyms)
{
	const char *text = vp_buffer_text(kallsyms);
	GHashTable *sums = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, g_free);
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

static int read_modules(struct vp_qga *qga, struct vp_buffer *kallsyms, bool with_ids,
			struct vp_buffer *parts, struct vp_failure *failure)
{
	g_autoptr(GHashTable) sums = digest_symbols(kallsyms);
	VP_AUTO_BUFFER list = { 0 };
	VP_TRY(read_optional(qga, "/proc/modules", MAX_MODULE_LIST, &list, failure));
	char *text = vp_buffer_text(&list);
	uint64_t deadline = with_ids ? vp_now() + BUILD_ID_TIME : 0;
	for (struct vp_kernel_part module;
	     parts->len < VP_CHUNK_SIZE && vp_proc_modules_next(&text, &module);) {
		const uint64_t *sum = g_hash_table_lookup(sums, module.name);
		module.instance = sum ? *sum : 0;
		if (vp_now() < deadline)
			VP_TRY(read_module_id(qga, &module, failure));
		vp_kernel_part_encode(&module, parts);
	}
	return 0;
}

/* The list begins with the module that was loaded last. So a reload either changes its order, or
 * is of that module, whose build-id then tells. */
static int digest_modules(struct vp_qga *qga, struct vp_digest *digest, struct vp_failure *failure)
{
	VP_AUTO_BUFFER list = { 0 };
	VP_AUTO_BUFFER parts = { 0 };
	VP_TRY(read_optional(qga, "/proc/modules", MAX_MODULE_LIST, &list, failure));
	char *text = vp_buffer_text(&list);
	for (struct vp_kernel_part module; vp_proc_modules_next(&text, &module);) {
		if (!parts.len)
			VP_TRY(read_module_id(qga, &module, failure));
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
	VP_TRY(read_optional(k->qga, "/proc/sys/kernel/osrelease", SMALL_FILE, &release, failure));
	vp_welcome_encode(&(struct vp_welcome){ .version = VP_PROTOCOL_VERSION,
						.now = guest_time(m),
						.agent_version = "",
						.arch = "",
						.release = g_strstrip(vp_buffer_text(&release)),
						.boot_id = m->boot_id },
			  &payload);
	store(k, VP_MSG_WELCOME, &payload);
	memcpy(k->boot_id, m->boot_id, sizeof(k->boot_id));
	return 0;
}

static int read_state(struct vp_qga_kernel *k, struct moment *m, struct vp_digest *modules,
		      struct vp_failure *failure)
{
	vp_watchdog_begin(vp_qga_watchdog(k->qga), "reading its kernel's symbols through qemu-ga",
			  1);
	VP_TRY(read_moment(k->qga, m, failure));
	return digest_modules(k->qga, modules, failure);
}

int vp_qga_kernel_snapshot(struct vp_qga_kernel *k, bool last, struct vp_failure *failure)
{
	struct moment m;
	/* Taken first, so that a change during the long read is noticed afterwards. */
	struct vp_digest modules;
	VP_TRY(read_state(k, &m, &modules, failure));
	bool is_new = strcmp(m.boot_id, k->boot_id) != 0;
	struct vp_kernel_report report = { .began = guest_time(&m), .reference_symbol = "" };
	VP_AUTO_BUFFER kallsyms = { 0 };
	VP_AUTO_BUFFER parts = { 0 };
	VP_TRY(vp_qga_read_file(k->qga, "/proc/kallsyms", MAX_KALLSYMS, &kallsyms, failure));
	report.ended = guest_time(&m);
	VP_TRY(read_modules(k->qga, &kallsyms, is_new, &parts, failure));
	VP_TRY(read_build_id(k->qga, "/sys/kernel/notes", &report.id, failure));
	if (is_new)
		VP_TRY(store_welcome(k, &m, failure));
	store_clock(k, &m);
	for (size_t at = 0; at < kallsyms.len; at += VP_CHUNK_SIZE)
		vp_capture_put(k->capture, k->vm, VP_MSG_KALLSYMS, kallsyms.data + at,
			       MIN(kallsyms.len - at, VP_CHUNK_SIZE));
	VP_AUTO_BUFFER payload = { 0 };
	vp_kernel_report_encode(&report, &payload);
	vp_buffer_put(&payload, parts.data, parts.len);
	store(k, VP_MSG_KERNEL, &payload);
	k->modules = modules;
	store_heartbeat(k, report.ended, last ? VP_HEARTBEAT_LAST : 0);
	return 0;
}

int vp_qga_kernel_check(struct vp_qga_kernel *k, struct vp_failure *failure)
{
	struct moment m;
	struct vp_digest modules;
	VP_TRY(read_state(k, &m, &modules, failure));
	if (strcmp(m.boot_id, k->boot_id) != 0 || !vp_digest_equal(&modules, &k->modules))
		return vp_qga_kernel_snapshot(k, false, failure);
	store_clock(k, &m);
	store_heartbeat(k, guest_time(&m), 0);
	return 0;
}

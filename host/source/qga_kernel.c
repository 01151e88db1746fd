#include "host/source/qga_kernel.h"

#include "common/proc_modules.h"
#include "host/guest/budget.h"
#include "host/source/qga_commands.h"

#include <sys/utsname.h>

#define SMALL_FILE 4096
#define UPTIME_STEP (10 * VP_MS)
/* Three round trips for each module's build-id, which names do not depend on. */
#define BUILD_ID_TIME (2 * VP_SECOND)

struct moment {
	char boot_id[64];
	uint64_t uptime, host_time, error;
};

/* A file that the guest lacks reads as empty. */
static int read_optional(struct vp_qga *qga, const char *path, size_t limit, struct vp_buffer *out,
			 struct vp_error *err)
{
	int r = vp_qga_read_file(qga, path, limit, out, err);
	return r == -EREMOTEIO ? 0 : r;
}

static int read_moment(struct vp_qga *qga, struct moment *m, struct vp_error *err)
{
	VP_AUTO_BUFFER text = { 0 };
	uint64_t before = vp_now();
	VP_TRY(read_optional(qga, "/proc/uptime", SMALL_FILE, &text, err));
	uint64_t half = (vp_now() - before) / 2;
	double seconds = g_ascii_strtod(vp_buffer_text(&text), NULL);
	*m = (struct moment){ .uptime =
				      seconds > 0 && seconds < 1e10 ? (uint64_t)(seconds * 1e9) : 0,
			      .host_time = before + half,
			      .error = half + UPTIME_STEP };
	VP_TRY(read_optional(qga, "/proc/sys/kernel/random/boot_id", SMALL_FILE, &text, err));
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
	vp_buffer_le64(&payload, time);
	vp_buffer_u8(&payload, flags);
	store(k, VP_MSG_HEARTBEAT, &payload);
}

static int read_build_id(struct vp_qga *qga, const char *path, struct vp_buildid *id,
			 struct vp_error *err)
{
	VP_AUTO_BUFFER notes = { 0 };
	VP_TRY(read_optional(qga, path, 1 << 16, &notes, err));
	*id = vp_buildid_from_notes(notes.data, notes.len);
	return 0;
}

static int read_modules(struct vp_qga *qga, bool with_ids, struct vp_buffer *parts,
			struct vp_error *err)
{
	VP_AUTO_BUFFER list = { 0 };
	VP_TRY(read_optional(qga, "/proc/modules", VP_FRAME_MAX / 4, &list, err));
	char *text = vp_buffer_text(&list);
	uint64_t deadline = with_ids ? vp_now() + BUILD_ID_TIME : 0;
	for (struct vp_kernel_part module;
	     parts->len < VP_CHUNK_SIZE && vp_proc_modules_next(&text, &module);) {
		g_autofree char *path =
			g_strdup_printf("/sys/module/%.64s/notes/.note.gnu.build-id", module.name);
		if (vp_now() < deadline)
			VP_TRY(read_build_id(qga, path, &module.id, err));
		vp_kernel_part_encode(&module, parts);
	}
	return 0;
}

static int hash_modules(struct vp_qga *qga, uint32_t *hash, struct vp_error *err)
{
	VP_AUTO_BUFFER parts = { 0 };
	VP_TRY(read_modules(qga, false, &parts, err));
	g_autoptr(GBytes) bytes = g_bytes_new(parts.data, parts.len);
	*hash = g_bytes_hash(bytes);
	return 0;
}

static int store_welcome(struct vp_qga_kernel *k, const struct moment *m, struct vp_error *err)
{
	VP_AUTO_BUFFER release = { 0 };
	VP_AUTO_BUFFER payload = { 0 };
	VP_TRY(read_optional(k->qga, "/proc/sys/kernel/osrelease", SMALL_FILE, &release, err));
	vp_welcome_encode(&(struct vp_welcome){ VP_PROTOCOL_VERSION, 0, guest_time(m), "", "",
						g_strstrip(vp_buffer_text(&release)), m->boot_id,
						0 },
			  &payload);
	store(k, VP_MSG_WELCOME, &payload);
	memcpy(k->boot_id, m->boot_id, sizeof(k->boot_id));
	return 0;
}

int vp_qga_kernel_snapshot(struct vp_qga_kernel *k, bool last, struct vp_error *err)
{
	struct moment m;
	VP_TRY(read_moment(k->qga, &m, err));
	/* Taken first, so that a change during the long read is noticed afterwards. */
	uint32_t modules_hash = 0;
	VP_TRY(hash_modules(k->qga, &modules_hash, err));
	bool is_new = strcmp(m.boot_id, k->boot_id) != 0;
	struct vp_kernel_report report = { .began = guest_time(&m), .reference_symbol = "" };
	VP_AUTO_BUFFER kallsyms = { 0 };
	VP_AUTO_BUFFER parts = { 0 };
	VP_TRY(vp_qga_read_file(k->qga, "/proc/kallsyms", VP_MAX_KALLSYMS_BYTES / 2, &kallsyms,
				err));
	report.ended = guest_time(&m);
	VP_TRY(read_modules(k->qga, is_new, &parts, err));
	VP_TRY(read_build_id(k->qga, "/sys/kernel/notes", &report.id, err));
	if (is_new)
		VP_TRY(store_welcome(k, &m, err));
	store_clock(k, &m);
	for (size_t at = 0; at < kallsyms.len; at += VP_CHUNK_SIZE)
		vp_capture_put(k->capture, k->vm, VP_MSG_KALLSYMS, kallsyms.data + at,
			       MIN(kallsyms.len - at, VP_CHUNK_SIZE));
	VP_AUTO_BUFFER payload = { 0 };
	vp_kernel_report_encode(&report, &payload);
	vp_buffer_put(&payload, parts.data, parts.len);
	store(k, VP_MSG_KERNEL, &payload);
	k->modules_hash = modules_hash;
	store_heartbeat(k, report.ended, last ? VP_HEARTBEAT_LAST : 0);
	return 0;
}

int vp_qga_kernel_check(struct vp_qga_kernel *k, struct vp_error *err)
{
	struct moment m;
	VP_TRY(read_moment(k->qga, &m, err));
	uint32_t modules_hash = 0;
	VP_TRY(hash_modules(k->qga, &modules_hash, err));
	if (strcmp(m.boot_id, k->boot_id) != 0 || modules_hash != k->modules_hash)
		return vp_qga_kernel_snapshot(k, false, err);
	store_clock(k, &m);
	store_heartbeat(k, guest_time(&m), 0);
	return 0;
}

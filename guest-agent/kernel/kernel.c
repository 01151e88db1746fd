#include "guest-agent/kernel/kernel.h"

#include "common/io.h"
#include "common/proc_modules.h"
#include "guest-agent/base/sysfs.h"

#include <fcntl.h>
#include <limits.h>
#include <linux/bpf.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#define UEVENT_COUNTER "/sys/kernel/uevent_seqnum"
#define MAX_PARTS_BYTES (VP_FRAME_MAX - 4096)
#define LINES_BETWEEN_BREAKS 1024
#define MAX_FUNCTIONS 256 /* the kernel's limit for one BPF program */

static int bpf(int command, union bpf_attr *attr)
{
	return (int)syscall(SYS_bpf, command, attr, sizeof(*attr));
}

static uint32_t next_id(uint32_t after)
{
	union bpf_attr attr;
	memset(&attr, 0, sizeof(attr));
	attr.start_id = after;
	return bpf(BPF_PROG_GET_NEXT_ID, &attr) < 0 ? 0 : attr.next_id;
}

static void put_bpf_ids(struct vp_buffer *out)
{
	for (uint32_t id = 0; (id = next_id(id));)
		vp_buffer_le32(out, id);
}

static void put_program(uint32_t id, struct vp_buffer *out, size_t limit)
{
	union bpf_attr attr;
	memset(&attr, 0, sizeof(attr));
	attr.prog_id = id;
	VP_AUTO(vp_closep) int fd = bpf(BPF_PROG_GET_FD_BY_ID, &attr);
	uint64_t starts[MAX_FUNCTIONS] = { 0 };
	uint32_t sizes[MAX_FUNCTIONS] = { 0 };
	struct bpf_prog_info info = { .nr_jited_ksyms = MAX_FUNCTIONS,
				      .jited_ksyms = (uintptr_t)starts,
				      .nr_jited_func_lens = MAX_FUNCTIONS,
				      .jited_func_lens = (uintptr_t)sizes };
	memset(&attr, 0, sizeof(attr));
	attr.info.bpf_fd = (uint32_t)fd;
	attr.info.info_len = sizeof(info);
	attr.info.info = (uintptr_t)&info;
	if (fd < 0 || bpf(BPF_OBJ_GET_INFO_BY_FD, &attr) < 0)
		return;
	uint64_t age = vp_clock_ns(CLOCK_BOOTTIME) - info.load_time, now = vp_now();
	for (size_t i = 0; i < MAX_FUNCTIONS && starts[i] && sizes[i] && out->len < limit; i++)
		vp_kernel_part_encode(
			&(struct vp_kernel_part){ .name = "",
						  .start = starts[i],
						  .size = sizes[i],
						  .loaded_at = age < now ? now - age : 0 },
			out);
}

/* bpf(2) knows the sizes and ages that kallsyms lacks. */
static void put_bpf_functions(struct vp_buffer *out, size_t limit)
{
	for (uint32_t id = 0; (id = next_id(id));)
		put_program(id, out, limit);
}

static struct vp_buildid build_id_in(const char *notes_path)
{
	VP_AUTO_BUFFER notes = { 0 };
	vp_read_file(notes_path, 1 << 16, &notes);
	return vp_buildid_from_notes(notes.data, notes.len);
}

/* A module that is also in `earlier`, a list that was taken at `since`, is dated to then. */
static void put_modules(struct vp_buffer *out, const struct vp_buffer *earlier, uint64_t since)
{
	VP_AUTO_BUFFER list = { 0 };
	vp_read_file("/proc/modules", VP_FRAME_MAX, &list);
	char *text = vp_buffer_text(&list);
	for (struct vp_kernel_part module;
	     out->len < VP_CHUNK_SIZE && vp_proc_modules_next(&text, &module);) {
		char path[PATH_MAX];
		struct stat st;
		/* A module that is loaded again, often at the same address, gets new sysfs inodes.
		 */
		snprintf(path, sizeof(path), "/sys/module/%s/initstate", module.name);
		module.instance = stat(path, &st) == 0 ? st.st_ino : 0;
		snprintf(path, sizeof(path), "/sys/module/%s/notes/.note.gnu.build-id",
			 module.name);
		module.id = build_id_in(path);
		size_t start = out->len;
		vp_kernel_part_encode(&module, out);
		if (earlier && earlier->len &&
		    memmem(earlier->data, earlier->len, out->data + start, out->len - start)) {
			out->len = start;
			module.loaded_at = since;
			vp_kernel_part_encode(&module, out);
		}
	}
}

static void take_fingerprint(const struct vp_kernel_watch *watch, struct vp_buffer *out)
{
	out->len = 0;
	put_modules(out, NULL, 0);
	if (watch->polls_bpf)
		put_bpf_ids(out);
}

/* The file stays open, since opening it is much of what a heartbeat costs. */
static bool read_uevents(char *text, size_t size)
{
	static int counter = -1;
	if (counter < 0)
		counter = open(UEVENT_COUNTER, O_RDONLY | O_CLOEXEC);
	ssize_t len = pread(counter, text, size - 1, 0);
	text[len > 0 ? len : 0] = '\0';
	return len > 0;
}

bool vp_kernel_has_changed(struct vp_kernel_watch *watch)
{
	/* Every load and unload of a module sends a uevent, and their count is cheap to read. */
	char uevents[sizeof(watch->uevents)];
	if (read_uevents(uevents, sizeof(uevents)) && !strcmp(uevents, watch->uevents) &&
	    !watch->polls_bpf)
		return false;
	VP_AUTO_BUFFER now = { 0 };
	take_fingerprint(watch, &now);
	if (now.len != watch->parts.len ||
	    (now.len && memcmp(now.data, watch->parts.data, now.len) != 0))
		return true;
	memcpy(watch->uevents, uevents, sizeof(uevents));
	return false;
}

static void note_marker(const char *line, struct vp_kernel_report *report)
{
	const char *name = strrchr(line, ' ');
	if (!name || name[1] != '_')
		return;
	if (!strcmp(name, " _text\n") ||
	    (!strcmp(name, " _stext\n") && !report->reference_symbol[0])) {
		report->text_start = strtoull(line, NULL, 16);
		report->reference_symbol = name[2] == 't' ? "_text" : "_stext";
	} else if (!strcmp(name, " _etext\n")) {
		report->text_end = strtoull(line, NULL, 16);
	}
}

void vp_kernel_send(struct vp_kernel_watch *watch, struct vp_port *port,
		    void (*meanwhile)(void *context, uint64_t lines), void *context)
{
	struct vp_kernel_report report = { .began = vp_now(),
					   .reference_symbol = "",
					   .id = build_id_in("/sys/kernel/notes") };
	/* The count is read first, so that a change during the long read of kallsyms is noticed
	 * afterwards. */
	read_uevents(watch->uevents, sizeof(watch->uevents));
	take_fingerprint(watch, &watch->parts);
	uint64_t listed_at = vp_now();

	VP_AUTO_BUFFER payload = { 0 };
	FILE *kallsyms = fopen("/proc/kallsyms", "re");
	/* stdio's default buffer for /proc is 1 KiB, which makes thousands of system calls. */
	static char block[1 << 16];
	if (kallsyms)
		setvbuf(kallsyms, block, _IOFBF, sizeof(block));
	char line[1024];
	vp_kcore_clear(&watch->kcore);
	for (unsigned count = 1;
	     kallsyms && !port->host_left && fgets(line, sizeof(line), kallsyms); count++) {
		note_marker(line, &report);
		vp_kcore_note_line(&watch->kcore, line);
		if (payload.len + sizeof(line) > VP_CHUNK_SIZE)
			vp_port_flush(port, VP_MSG_KALLSYMS, &payload);
		if (!watch->sent_core || strchr(line, '['))
			vp_buffer_put(&payload, line, strlen(line));
		if (count % LINES_BETWEEN_BREAKS == 0)
			meanwhile(context, count);
	}
	if (kallsyms)
		fclose(kallsyms);
	else
		vp_port_notice(port, "cannot read /proc/kallsyms; mount /proc, or use a kernel "
				     "with CONFIG_KALLSYMS");
	if (report.reference_symbol[0] && !report.text_start)
		fputs("virt-perf-agent: the kernel hides its addresses; set sysctl "
		      "kernel.kptr_restrict to 0 or 1\n",
		      stderr);
	vp_port_flush(port, VP_MSG_KALLSYMS, &payload);
	vp_kcore_end_snapshot(&watch->kcore, report.text_start, report.text_end);

	VP_AUTO_BUFFER parts = { 0 };
	put_modules(&parts, watch->sent_core ? &watch->parts : NULL, listed_at);
	put_bpf_functions(&parts, MAX_PARTS_BYTES);
	if (parts.len >= MAX_PARTS_BYTES)
		vp_port_notice(port,
			       "the guest has more BPF functions than a snapshot holds, so some "
			       "of those that were loaded before it may stay unnamed");
	report.ended = vp_now();
	vp_kernel_report_encode(&report, &payload);
	vp_buffer_put(&payload, parts.data, parts.len);
	vp_port_flush(port, VP_MSG_KERNEL, &payload);
	watch->sent_core = true;
}

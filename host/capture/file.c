#include "host/capture/file.h"

#include "common/protocol.h"
#include "host/base/files.h"

#include <fcntl.h>
#include <stdio.h>
#include <sys/stat.h>

#define MAGIC "VPCAPTUR"

enum nested_flags {
	HAS_RUN = 1,
	HAS_EVER_RUN = 2,
};

/* What a capture keeps for one VM. */
struct captured_vm {
	void (*before_heartbeat)(void *);
	void *heartbeat_context;
	vp_capture_diverter divert;
	void *divert_context;
	uint32_t connections;
};

struct vp_capture {
	GMutex lock;
	int fd, status;
	char *name;
	uint32_t vm_count;
	uint64_t size;
	GThread *batcher; /* whose frames may wait, or NULL */
	struct vp_buffer unwritten;
	uint64_t clocks_due; /* 0 unless it keeps the time */
	GArray *vms;	     /* by their numbers */
};

static void flush_locked(struct vp_capture *capture)
{
	if (capture->fd >= 0 && !capture->status)
		capture->status =
			vp_write_all(capture->fd, capture->unwritten.data, capture->unwritten.len);
	vp_buffer_clear(&capture->unwritten);
}

static void write_locked(struct vp_capture *capture, struct vp_cursor bytes)
{
	if (capture->fd < 0 || capture->status)
		return;
	vp_buffer_put(&capture->unwritten, bytes.at, bytes.left);
	capture->size += bytes.left;
	if (capture->batcher != g_thread_self())
		flush_locked(capture);
}

void vp_capture_begin_batch(struct vp_capture *capture)
{
	G_GNUC_UNUSED g_autoptr(GMutexLocker) locked = g_mutex_locker_new(&capture->lock);
	capture->batcher = g_thread_self();
}

void vp_capture_end_batch(struct vp_capture *capture)
{
	G_GNUC_UNUSED g_autoptr(GMutexLocker) locked = g_mutex_locker_new(&capture->lock);
	capture->batcher = NULL;
	flush_locked(capture);
}

static void pack_host_clocks(struct vp_buffer *out)
{
	static const clockid_t clocks[] = VP_HOST_CLOCKS;
	uint64_t best[VP_COUNT(clocks)] = { 0 }, narrowest = VP_FOREVER;
	/* Being preempted between two reads would skew the pair. */
	for (int attempt = 0; attempt < 4; attempt++) {
		uint64_t times[VP_COUNT(clocks)];
		for (size_t i = 0; i < VP_COUNT(clocks); i++)
			times[i] = vp_clock_ns(clocks[i]);
		uint64_t took = vp_now() - times[0];
		if (took < narrowest) {
			narrowest = took;
			memcpy(best, times, sizeof(best));
		}
	}
	vp_frame_pack(out, VP_CAPTURE_HOST_CLOCKS, 0, best, sizeof(best));
}

void vp_capture_append(struct vp_capture *capture, struct vp_cursor bytes)
{
	g_mutex_lock(&capture->lock);
	if (capture->clocks_due && vp_now() >= capture->clocks_due) {
		VP_AUTO_BUFFER clocks = { 0 };
		pack_host_clocks(&clocks);
		write_locked(capture, vp_buffer_cursor(&clocks));
		capture->clocks_due = vp_now() + VP_SECOND;
	}
	write_locked(capture, bytes);
	g_mutex_unlock(&capture->lock);
}

struct vp_capture *vp_capture_new(int fd, const char *name)
{
	struct vp_capture *capture = g_new0(struct vp_capture, 1);
	capture->fd = fd;
	capture->name = g_strdup(name);
	capture->vms = g_array_new(FALSE, TRUE, sizeof(struct captured_vm));
	VP_AUTO_BUFFER header = { 0 };
	vp_buffer_put(&header, MAGIC, 8);
	vp_buffer_le32(&header, VP_CAPTURE_VERSION);
	vp_buffer_le32(&header, 0);
	vp_buffer_le64(&header, vp_clock_ns(CLOCK_REALTIME));
	vp_capture_append(capture, vp_buffer_cursor(&header));
	vp_capture_put_host_clocks(capture);
	return capture;
}

void vp_capture_keep_time(struct vp_capture *capture)
{
	capture->clocks_due = vp_now() + VP_SECOND;
}

uint64_t vp_capture_size(struct vp_capture *capture)
{
	G_GNUC_UNUSED g_autoptr(GMutexLocker) locked = g_mutex_locker_new(&capture->lock);
	return capture->size;
}

int vp_capture_dup(struct vp_capture *capture, struct vp_span *frames)
{
	G_GNUC_UNUSED g_autoptr(GMutexLocker) locked = g_mutex_locker_new(&capture->lock);
	flush_locked(capture);
	*frames = (struct vp_span){ VP_CAPTURE_HEADER_SIZE, capture->size };
	return capture->status ? -1 : fcntl(capture->fd, F_DUPFD_CLOEXEC, 3);
}

/* Whoever still reads the old file learns from its last record where to go on. */
int vp_capture_move(struct vp_capture *capture, uint64_t offset, int fd, const char *path,
		    struct vp_error *err)
{
	G_GNUC_UNUSED g_autoptr(GMutexLocker) locked = g_mutex_locker_new(&capture->lock);
	struct stat st;
	flush_locked(capture);
	int r = capture->status
			? capture->status
			: vp_copy_range(capture->fd, (struct vp_span){ offset, capture->size }, fd);
	if (r == 0 && (fstat(fd, &st) < 0 || rename(path, capture->name) < 0))
		r = vp_negative(errno);
	if (r != 0)
		return vp_error_set(err, -r, "cannot write %s: %s", path, g_strerror(-r));
	const uint64_t place[] = { (uint64_t)st.st_size, st.st_ino };
	VP_AUTO_BUFFER moved = { 0 };
	vp_frame_pack(&moved, VP_CAPTURE_MOVED, 0, place, sizeof(place));
	write_locked(capture, vp_buffer_cursor(&moved));
	flush_locked(capture);
	close(capture->fd);
	capture->fd = fd;
	capture->size = (uint64_t)st.st_size;
	return 0;
}

int vp_capture_check_writes(struct vp_capture *capture, struct vp_error *err)
{
	g_mutex_lock(&capture->lock);
	int status = capture->status;
	g_mutex_unlock(&capture->lock);
	return status < 0
		       ? vp_error_set(err, -status, "cannot write %s: %s; it is good up to there",
				      capture->name, g_strerror(-status))
		       : 0;
}

int vp_capture_close(struct vp_capture *capture, struct vp_error *err)
{
	vp_capture_put_host_clocks(capture);
	vp_capture_put(capture, 0, VP_CAPTURE_END, NULL, 0);
	g_mutex_lock(&capture->lock);
	flush_locked(capture);
	if (capture->fd >= 0 && close(vp_take_fd(&capture->fd)) < 0 && !capture->status)
		capture->status = -errno;
	g_mutex_unlock(&capture->lock);
	return vp_capture_check_writes(capture, err);
}

void vp_capture_free(struct vp_capture *capture)
{
	vp_closep(&capture->fd);
	vp_buffer_clear(&capture->unwritten);
	g_array_unref(capture->vms);
	g_free(capture->name);
	g_free(capture);
}

static struct captured_vm *vm_locked(struct vp_capture *capture, uint32_t number)
{
	g_array_set_size(capture->vms, MAX(capture->vms->len, number + 1));
	return &g_array_index(capture->vms, struct captured_vm, number);
}

void vp_capture_before_heartbeats(struct vp_capture *capture, uint32_t vm, void (*call)(void *),
				  void *context)
{
	G_GNUC_UNUSED g_autoptr(GMutexLocker) locked = g_mutex_locker_new(&capture->lock);
	vm_locked(capture, vm)->before_heartbeat = call;
	vm_locked(capture, vm)->heartbeat_context = context;
}

void vp_capture_divert(struct vp_capture *capture, uint32_t vm, vp_capture_diverter divert,
		       void *context)
{
	G_GNUC_UNUSED g_autoptr(GMutexLocker) locked = g_mutex_locker_new(&capture->lock);
	vm_locked(capture, vm)->divert = divert;
	vm_locked(capture, vm)->divert_context = context;
}

uint32_t vp_capture_connections(struct vp_capture *capture, uint32_t vm)
{
	G_GNUC_UNUSED g_autoptr(GMutexLocker) locked = g_mutex_locker_new(&capture->lock);
	return vm_locked(capture, vm)->connections;
}

void vp_capture_put_packed(struct vp_capture *capture, uint32_t vm, uint16_t type,
			   struct vp_cursor packed)
{
	g_mutex_lock(&capture->lock);
	vm_locked(capture, vm)->connections += type == VP_MSG_WELCOME;
	const struct captured_vm hooks = *vm_locked(capture, vm);
	g_mutex_unlock(&capture->lock);
	if (type == VP_MSG_HEARTBEAT && hooks.before_heartbeat)
		hooks.before_heartbeat(hooks.heartbeat_context);
	if (hooks.divert)
		hooks.divert(type, packed, hooks.divert_context);
	else
		vp_capture_append(capture, packed);
}

void vp_capture_put_frame(struct vp_capture *capture, uint32_t vm, const struct vp_frame *frame)
{
	struct vp_frame stored = *frame;
	stored.vm = vm;
	VP_AUTO_BUFFER bytes = { 0 };
	vp_frame_put(&bytes, &stored);
	vp_capture_put_packed(capture, vm, frame->type, vp_buffer_cursor(&bytes));
}

void vp_capture_put(struct vp_capture *capture, uint32_t vm, uint16_t type, const void *payload,
		    size_t len)
{
	VP_AUTO_BUFFER bytes = { 0 };
	vp_frame_pack(&bytes, type, vm, payload, len);
	vp_capture_put_packed(capture, vm, type, vp_buffer_cursor(&bytes));
}

void vp_capture_put_text(struct vp_capture *capture, uint32_t vm, uint16_t type, const char *text)
{
	vp_capture_put(capture, vm, type, text, strlen(text) + 1);
}

uint32_t vp_capture_add_vm(struct vp_capture *capture, uint32_t pid, const char *name,
			   const GArray *vcpu_tids)
{
	return vp_capture_add_domain(capture, pid, name, vcpu_tids, "");
}

uint32_t vp_capture_add_domain(struct vp_capture *capture, uint32_t pid, const char *name,
			       const GArray *vcpu_tids, const char *uuid)
{
	VP_AUTO_BUFFER payload = { 0 };
	vp_buffer_le32(&payload, pid);
	vp_buffer_string(&payload, name);
	vp_buffer_le32(&payload, vcpu_tids->len);
	vp_buffer_put(&payload, vcpu_tids->data, vcpu_tids->len * sizeof(uint32_t));
	if (uuid[0])
		vp_buffer_string(&payload, uuid);
	vp_capture_put(capture, ++capture->vm_count, VP_CAPTURE_VM, payload.data, payload.len);
	return capture->vm_count;
}

void vp_capture_put_clock(struct vp_capture *capture, uint32_t vm, uint64_t guest_time,
			  uint64_t host_time, uint64_t error, enum vp_clock_source source)
{
	const uint64_t payload[] = { guest_time, host_time, error, source };
	vp_capture_put(capture, vm, VP_CAPTURE_CLOCK, payload, sizeof(payload));
}

void vp_capture_put_asked(struct vp_capture *capture, uint32_t vm, uint64_t time)
{
	vp_capture_put(capture, vm, VP_CAPTURE_ASKED, &time, sizeof(time));
}

void vp_capture_put_nested_runs(struct vp_capture *capture, uint32_t vm,
				const struct vp_nested_runs *runs)
{
	VP_AUTO_BUFFER payload = { 0 };
	vp_buffer_le64(&payload, runs->times.from);
	vp_buffer_le64(&payload, runs->times.until);
	vp_buffer_u8(&payload,
		     (runs->has_run ? HAS_RUN : 0) | (runs->has_ever_run ? HAS_EVER_RUN : 0));
	vp_capture_put(capture, vm, VP_CAPTURE_NESTED, payload.data, payload.len);
}

void vp_capture_put_host_clocks(struct vp_capture *capture)
{
	VP_AUTO_BUFFER bytes = { 0 };
	pack_host_clocks(&bytes);
	vp_capture_append(capture, vp_buffer_cursor(&bytes));
}

int vp_capture_check(const struct vp_capture_input *input, uint64_t *began, struct vp_error *err)
{
	uint8_t header[VP_CAPTURE_HEADER_SIZE];
	int r = vp_pread_all(input->fd, header, sizeof(header), 0);
	if (r < 0 && r != -ENODATA)
		return vp_error_set(err, -r, "cannot read %s: %s", input->name, g_strerror(-r));
	if (r < 0 || memcmp(header, MAGIC, 8) != 0)
		return vp_error_set(err, EBADMSG,
				    "%s is not a capture file: it has no capture header at "
				    "offset 0. 'virt-perf capture' makes one",
				    input->name);
	if (vp_load32(header + 8) != VP_CAPTURE_VERSION)
		return vp_error_set(err, ENOTSUP,
				    "%s has capture format version %u, and this virt-perf reads "
				    "version %u; upgrade it",
				    input->name, vp_load32(header + 8), VP_CAPTURE_VERSION);
	*began = vp_load64(header + 16);
	return 0;
}

struct vp_vm_record vp_vm_record_decode(struct vp_cursor payload)
{
	struct vp_vm_record vm;
	vm.pid = vp_cursor_le32(&payload);
	vm.name = vp_cursor_string(&payload);
	vm.vcpus = vp_cursor_le32(&payload);
	vm.tids = vp_cursor_array(&payload, vm.vcpus, sizeof(uint32_t));
	vm.vcpus = vm.tids ? vm.vcpus : 0;
	vm.uuid = vp_cursor_string(&payload);
	return vm;
}

struct vp_clock_record vp_clock_record_decode(struct vp_cursor payload)
{
	struct vp_clock_record pair;
	pair.guest_time = vp_cursor_le64(&payload);
	pair.host_time = vp_cursor_le64(&payload);
	pair.error = vp_cursor_le64(&payload);
	pair.source = vp_cursor_le64(&payload);
	return pair;
}

struct vp_nested_runs vp_nested_runs_decode(struct vp_cursor payload)
{
	struct vp_nested_runs runs;
	runs.times.from = vp_cursor_le64(&payload);
	runs.times.until = vp_cursor_le64(&payload);
	uint8_t flags = vp_cursor_u8(&payload);
	runs.has_run = flags & HAS_RUN;
	runs.has_ever_run = flags & HAS_EVER_RUN;
	return runs;
}

struct vp_host_times vp_host_times_decode(struct vp_cursor payload, clockid_t chosen)
{
	static const clockid_t clocks[] = VP_HOST_CLOCKS;
	uint64_t times[VP_COUNT(clocks)];
	size_t wanted = 0;
	for (size_t i = 0; i < VP_COUNT(clocks); i++) {
		times[i] = vp_cursor_le64(&payload);
		wanted = clocks[i] == chosen ? i : wanted;
	}
	return (struct vp_host_times){ times[0], times[1], times[wanted] };
}

struct vp_capture_reader {
	struct vp_capture_input input;
	struct vp_deframer *deframer;
	uint64_t offset, good_up_to;
	uint64_t budget; /* for one read; 0 for none */
	bool ended, stopped, is_behind;
	bool follows_moves; /* and owns its descriptor */
};

struct vp_capture_reader *vp_capture_reader_new(const struct vp_capture_input *input)
{
	struct vp_capture_reader *r = g_new(struct vp_capture_reader, 1);
	*r = (struct vp_capture_reader){ .input = *input,
					 .deframer = vp_deframer_new(VP_FRAME_MAX, 0),
					 .offset = VP_CAPTURE_HEADER_SIZE,
					 .good_up_to = VP_CAPTURE_HEADER_SIZE };
	/* What follows a lost frame could give wrong names. */
	vp_deframer_tolerate(r->deframer, 0);
	return r;
}

int vp_capture_reader_open(const char *path, struct vp_capture_reader **out, struct vp_error *err)
{
	const struct vp_capture_input input = { open(path, O_RDONLY | O_CLOEXEC), path };
	if (input.fd < 0)
		return vp_error_errno(err, "cannot open %s", path);
	*out = vp_capture_reader_new(&input);
	(*out)->follows_moves = true;
	return 0;
}

void vp_capture_reader_free(struct vp_capture_reader *r)
{
	if (!r)
		return;
	if (r->follows_moves)
		close(r->input.fd);
	vp_deframer_free(r->deframer);
	g_free(r);
}

static int follow_move(struct vp_capture_reader *r, const struct vp_frame *moved,
		       struct vp_error *err)
{
	struct vp_cursor c = vp_cursor_over(moved->stored, moved->stored_len);
	uint64_t offset = vp_cursor_le64(&c), inode = vp_cursor_le64(&c);
	VP_AUTO(vp_closep) int fd = open(r->input.name, O_RDONLY | O_CLOEXEC);
	struct stat st;
	if (fd < 0 || fstat(fd, &st) < 0 || st.st_ino != inode)
		return vp_error_set(err, ESTALE, "%s was rewritten faster than it was read",
				    r->input.name);
	close(r->input.fd);
	r->input.fd = vp_take_fd(&fd);
	r->offset = r->good_up_to = offset;
	return 0;
}

int vp_capture_reader_read(struct vp_capture_reader *r, vp_capture_visitor visit, void *context,
			   struct vp_error *err)
{
	uint8_t block[1 << 16];
	uint64_t deadline = r->budget ? vp_now() + r->budget : VP_FOREVER;
	for (ssize_t n = 1; n && !r->stopped && !vp_deframer_gave_up(r->deframer);) {
		r->is_behind = r->budget && vp_now() > deadline;
		if (r->is_behind)
			return 0;
		n = pread(r->input.fd, block, sizeof(block), (off_t)r->offset);
		if (n < 0)
			return vp_error_errno(err, "cannot read %s at offset %" PRIu64,
					      r->input.name, r->offset);
		r->offset += (uint64_t)n;
		vp_deframer_feed(r->deframer, block, (size_t)n);
		for (struct vp_frame frame; !r->stopped && vp_deframer_next(r->deframer, &frame);) {
			r->good_up_to += VP_FRAME_HEADER_SIZE + frame.stored_len;
			r->ended = frame.type == VP_CAPTURE_END;
			if (frame.type == VP_CAPTURE_MOVED && r->follows_moves)
				VP_TRY(follow_move(r, &frame, err));
			else
				visit(r->deframer, &frame, context);
		}
	}
	vp_deframer_shrink(r->deframer);
	return 0;
}

void vp_capture_reader_set_budget(struct vp_capture_reader *r, uint64_t ns)
{
	r->budget = ns;
}

bool vp_capture_reader_is_behind(const struct vp_capture_reader *r)
{
	return r->is_behind;
}

void vp_capture_reader_stop(struct vp_capture_reader *r)
{
	r->stopped = true;
}

uint64_t vp_capture_reader_good_up_to(const struct vp_capture_reader *r)
{
	return r->ended ? VP_FOREVER : r->good_up_to;
}

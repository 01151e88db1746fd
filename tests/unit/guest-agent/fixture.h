/* An agent's files and port without a host: what it sends goes into a memory file. */
#pragma once

#include "common/io.h"
#include "guest-agent/files/files.h"
#include "tests/unit/common/elf_fixture.h"

#include <linux/fs.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>

/* No process has this id. */
#define GONE_PID 0x7ffffff0

struct fixture {
	struct vp_port port;
	struct vp_files *files;
	void *scratch;
};

static inline int set_up(void **state)
{
	struct fixture *f = *state = g_new0(struct fixture, 1);
	f->port = (struct vp_port){ .fd = memfd_create("port", MFD_CLOEXEC), .signals = -1 };
	f->files = vp_files_new(&f->port);
	umask(022);
	return enter_scratch(&f->scratch) || chmod(".", 0755);
}

static inline int tear_down(void **state)
{
	g_autofree struct fixture *f = *state;
	vp_files_free(f->files);
	vp_buffer_clear(&f->port.outbox);
	close(f->port.fd);
	return leave_scratch(&f->scratch);
}

/* Returns the payloads of all the messages of a type that were sent, one after the other. */
static inline struct vp_buffer sent(struct fixture *f, uint16_t type)
{
	vp_port_push(&f->port);
	VP_AUTO_BUFFER stream = { 0 };
	lseek(f->port.fd, 0, SEEK_SET);
	assert_int_equal(vp_read_fd(f->port.fd, SIZE_MAX, &stream), 0);
	VP_AUTO(vp_deframer_freep) struct vp_deframer *d = vp_deframer_new(VP_FRAME_MAX, 0);
	vp_deframer_feed(d, stream.data, stream.len);
	struct vp_buffer all = { 0 };
	for (struct vp_frame frame; vp_deframer_next(d, &frame);) {
		struct vp_cursor payload = { 0 };
		if (frame.type == type)
			vp_deframer_unpack(d, &frame, &payload, &(struct vp_error){ "" });
		vp_buffer_put(&all, payload.at, payload.left);
	}
	return all;
}

/* Returns how many notices hold some words. */
static inline unsigned notices(struct fixture *f, const char *words)
{
	VP_AUTO_BUFFER all = sent(f, VP_MSG_NOTICE);
	unsigned count = 0;
	for (struct vp_cursor c = vp_buffer_cursor(&all); c.left;)
		count += strstr(vp_cursor_string(&c), words) != NULL;
	return count;
}

/* Waits until a change to a file that is made now would show in its times. */
static inline void settle(const char *name)
{
	VP_AUTO(vp_closep) int fd = open(name, O_PATH | O_CLOEXEC);
	struct vp_file_state state = { 0 };
	assert_true(vp_file_state_read(fd, &state));
	while (!vp_file_settled_by(&state, vp_now() - VP_MS))
		usleep(2000);
}

/* Returns the kernel's record of a map of a file, made now by a process that then ended. */
static inline struct vp_map_query ran(const char *name)
{
	settle(name);
	VP_AUTO(vp_closep) int fd = open(name, O_RDONLY | O_CLOEXEC);
	struct stat st = { 0 };
	long generation = 0;
	fstat(fd, &st);
	ioctl(fd, FS_IOC_GETVERSION, &generation);
	g_autofree char *path = g_canonicalize_filename(name, NULL);
	return (struct vp_map_query){ .map = { .kind = VP_TASK_MAP,
					       .pid = GONE_PID,
					       .tid = GONE_PID,
					       .time = vp_now(),
					       .start = 4096,
					       .len = 4096,
					       .name = g_intern_string(path) },
				      .identity = { .major = major(st.st_dev),
						    .minor = minor(st.st_dev),
						    .inode = st.st_ino,
						    .generation = (uint32_t)generation },
				      .threads = { GONE_PID } };
}

/* Returns the agent's file for a map. */
static inline struct vp_held_file *identify(struct fixture *f, struct vp_map_query query)
{
	return vp_files_identify(f->files, &query, &(bool){ false });
}

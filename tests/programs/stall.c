/* stall DIRECTORY: becomes a process of nobody's that blocks whoever looks at it. It maps a FUSE
 * file whose reads are never answered, and on older kernels holds its memory lock in such a read.
 */
#include <errno.h>
#include <fcntl.h>
#include <linux/fuse.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <unistd.h>

#define NOBODY 65534

static int device, memory, is_reading[2];

static void reply(const struct fuse_in_header *request, int error, void *body, size_t len)
{
	struct fuse_out_header header = { sizeof(header) + len, error, request->unique };
	if (writev(device, (struct iovec[]){ { &header, sizeof(header) }, { body, len } }, 2) < 0)
		exit(1);
}

static void serve(void)
{
	static union {
		struct fuse_in_header header;
		char bytes[1 << 16];
	} in;
	const struct fuse_in_header *request = &in.header;
	struct fuse_init_out init = { .major = FUSE_KERNEL_VERSION,
				      .minor = 31,
				      .max_write = 4096 };
	struct fuse_entry_out entry = { .nodeid = 2,
					.entry_valid = 600,
					.attr_valid = 600,
					.attr = {
						.ino = 2, .size = 4096, .mode = S_IFREG | 0444 } };
	struct fuse_open_out opened = { 0 };
	while (read(device, &in, sizeof(in)) > 0) {
		if (request->opcode == FUSE_INIT)
			reply(request, 0, &init, sizeof(init));
		else if (request->opcode == FUSE_LOOKUP)
			reply(request, 0, &entry, sizeof(entry));
		else if (request->opcode == FUSE_OPEN)
			reply(request, 0, &opened, sizeof(opened));
		else if (request->opcode == FUSE_READ)
			close(is_reading[1]);
		else
			reply(request, -ENOSYS, NULL, 0);
	}
}

static void *read_own_memory(void *address)
{
	char byte;
	return pread(memory, &byte, 1, (off_t)address) < 0 ? NULL : address;
}

int main(int argc, char **argv)
{
	char options[128], byte;
	device = open("/dev/fuse", O_RDWR);
	memory = open("/proc/self/mem", O_RDONLY);
	snprintf(options, sizeof(options),
		 "fd=%d,rootmode=40000,user_id=%d,group_id=%d,allow_other", device, NOBODY, NOBODY);
	if (argc != 2 || unshare(CLONE_NEWNS) ||
	    mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL) ||
	    mount("stall", argv[1], "fuse", 0, options) || setgid(NOBODY) || setuid(NOBODY) ||
	    pipe(is_reading))
		return perror("stall"), 1;
	if (fork() == 0) {
		prctl(PR_SET_PDEATHSIG, SIGKILL);
		serve();
		return 0;
	}
	close(device);
	close(is_reading[1]);
	snprintf(options, sizeof(options), "%s/file", argv[1]);
	int file = open(options, O_RDONLY);
	void *address = mmap(NULL, 4096, PROT_READ | PROT_EXEC, MAP_PRIVATE, file, 0);
	close(file);
	pthread_t reader;
	if (address == MAP_FAILED || pthread_create(&reader, NULL, read_own_memory, address) ||
	    read(is_reading[0], &byte, 1) < 0 || write(STDOUT_FILENO, "stalled\n", 8) < 0)
		return perror("stall"), 1;
	/* A writer that waits for the lock keeps every later reader out. */
	madvise(address, 4096, MADV_DONTFORK);
	return pause();
}

#include "guest-agent/session.h"

#include <fcntl.h>
#include <getopt.h>
#include <libgen.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>

#define FIRST_HOST_WAIT_MS 30000
#define RETURN_WAIT_MS 5000
#define OPEN_FILES 70000
#define NICENESS (-15)

static const char usage[] =
	"Usage: virt-perf-agent [OPTION]...\n"
	"Serves this guest's symbols, tasks and clock to virt-perf on the host.\n\n"
	"  --port DEVICE  use this port instead of looking for one by name\n"
	"  --listen PATH  serve a unix socket instead of a port\n"
	"  --vsock[=PORT] serve the host's root on vsock instead of a port\n"
	"  --hybrid-vsock[=PORT]\n"
	"                 the same under Firecracker or Cloud Hypervisor, where the\n"
	"                 permissions of the VMM's socket say who is served\n"
	"  --ephemeral    delete this program and its directory, detach, and exit\n"
	"                 when the host is gone\n"
	"  --version      print the version\n";

struct options {
	const char *port, *socket;
	enum vp_vsock_kind vsock;
	uint32_t vsock_port;
	bool ephemeral;
};

static bool parse_vsock(enum vp_vsock_kind kind, const char *text, struct options *options)
{
	char *end = NULL;
	unsigned long port = text ? strtoul(text, &end, 10) : VP_VSOCK_PORT;
	options->vsock = kind;
	options->vsock_port = (uint32_t)port;
	if (port && port <= VP_VSOCK_LAST_PRIVILEGED && !(end && *end))
		return true;
	fprintf(stderr,
		"virt-perf-agent: the vsock port must be from 1 to %d, since any user could pose "
		"as the agent on a higher one\n",
		VP_VSOCK_LAST_PRIVILEGED);
	return false;
}

/* Returns -1 to go on, else the exit status. */
static int parse_options(int argc, char **argv, struct options *options)
{
	static const struct option known[] = {
		{ "port", required_argument, NULL, 'p' },
		{ "listen", required_argument, NULL, 'l' },
		{ "vsock", optional_argument, NULL, VP_VSOCK_KERNEL },
		{ "hybrid-vsock", optional_argument, NULL, VP_VSOCK_HYBRID },
		{ "ephemeral", no_argument, NULL, 'e' },
		{ "version", no_argument, NULL, 'V' },
		{ "help", no_argument, NULL, 'h' },
		{ 0 }
	};
	for (int option; (option = getopt_long(argc, argv, "h", known, NULL)) != -1;) {
		if (option == VP_VSOCK_KERNEL || option == VP_VSOCK_HYBRID) {
			if (!parse_vsock((enum vp_vsock_kind)option, optarg, options))
				return 2;
			continue;
		}
		if (option == 'p')
			options->port = optarg;
		else if (option == 'l')
			options->socket = optarg;
		else if (option == 'e')
			options->ephemeral = true;
		else if (option == 'V')
			return puts("virt-perf-agent " VP_VERSION) < 0;
		else
			return fputs(usage, option == 'h' ? stdout : stderr), option == 'h' ? 0 : 2;
	}
	bool is_ambiguous = options->vsock && (options->port || options->socket);
	return optind < argc || is_ambiguous ? (fputs(usage, stderr), 2) : -1;
}

/* The agent deletes itself as it starts, so that nothing is left however it ends. */
static void remove_self(void)
{
	char path[PATH_MAX] = "";
	if (readlink("/proc/self/exe", path, sizeof(path) - 1) > 0 && unlink(path) == 0)
		rmdir(dirname(path));
}

static void allow_many_files(void)
{
	struct rlimit limit = { OPEN_FILES, OPEN_FILES };
	if (setrlimit(RLIMIT_NOFILE, &limit) < 0 && getrlimit(RLIMIT_NOFILE, &limit) == 0) {
		limit.rlim_cur = limit.rlim_max;
		setrlimit(RLIMIT_NOFILE, &limit);
	}
}

/* People profile overloaded guests, and there the agent must still open the files of a short-lived
 * process before it ends. A nice value only weighs the agent against other tasks: unlike a
 * real-time policy, it cannot keep them off a CPU. */
static void raise_priority(void)
{
	if (getpriority(PRIO_PROCESS, 0) > NICENESS)
		setpriority(PRIO_PROCESS, 0, NICENESS);
	/* With autogroups, a nice value counts only within a session, and the session has a nice
	 * value of its own. */
	VP_AUTO(vp_closep)
	int group = getsid(0) == getpid() ? open("/proc/self/autogroup", O_WRONLY | O_CLOEXEC) : -1;
	if (group >= 0)
		dprintf(group, "%d", NICENESS);
}

static int run(const struct options *options, struct vp_error *err)
{
	raise_priority();
	if (options->ephemeral) {
		remove_self();
		if (daemon(0, 0) < 0)
			return vp_error_errno(err, "cannot detach");
		raise_priority(); /* of its new session */
	}
	allow_many_files();
	struct vp_port port;
	VP_TRY(options->vsock
		       ? vp_port_listen_vsock(&port, options->vsock, options->vsock_port, err)
	       : options->socket ? vp_port_listen(&port, options->socket, err)
				 : vp_port_open(&port, options->port, err));
	for (int wait_ms = FIRST_HOST_WAIT_MS;
	     vp_port_await_host(&port, options->ephemeral ? wait_ms : -1); wait_ms = RETURN_WAIT_MS)
		if (vp_serve(&port) && options->ephemeral)
			break;
	vp_buffer_clear(&port.outbox);
	if (options->socket)
		unlink(options->socket);
	return 0;
}

int main(int argc, char **argv)
{
	struct options options = { 0 };
	int status = parse_options(argc, argv, &options);
	if (status >= 0)
		return status;
	struct vp_error err;
	if (run(&options, &err) == 0)
		return 0;
	fprintf(stderr, "virt-perf-agent: %s\n", err.message);
	return 1;
}

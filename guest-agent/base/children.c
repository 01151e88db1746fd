#include "guest-agent/base/children.h"

#include <pthread.h>
#include <signal.h>
#include <stdint.h>
#include <sys/wait.h>
#include <unistd.h>

#define STACK_SIZE (256U << 10)

pid_t vp_child_start(const struct vp_confinement *how, void (*run)(void *context, bool is_confined))
{
	const pid_t pid = fork();
	if (pid != 0)
		return pid;
	run(how->context, vp_confine(how));
	_exit(0);
}

static void *reap(void *pid)
{
	waitpid((pid_t)(intptr_t)pid, NULL, 0);
	return NULL;
}

void vp_child_end(pid_t pid)
{
	kill(pid, SIGKILL);
	if (waitpid(pid, NULL, WNOHANG) != 0)
		return;
	pthread_attr_t attributes;
	pthread_t thread;
	pthread_attr_init(&attributes);
	pthread_attr_setdetachstate(&attributes, PTHREAD_CREATE_DETACHED);
	pthread_attr_setstacksize(&attributes, STACK_SIZE);
	pthread_create(&thread, &attributes, reap, (void *)(intptr_t)pid); /* NOLINT */
	pthread_attr_destroy(&attributes);
}

/* vmm -name NAME VCPUS [SOCKET]: looks like a VMM to the host. Its vCPU threads sleep, and each
 * SIGUSR1 makes them spin or sleep again. It listens on the inherited socket, which makes that its
 * own in the eyes of whoever connects. */
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>

static atomic_int is_busy;

static void spin_in_vmm(void)
{
	while (is_busy)
		continue;
}

static void *run_vcpu(void *unused)
{
	for (;; usleep(200000))
		spin_in_vmm();
	return unused;
}

int main(int argc, char **argv)
{
	sigset_t toggle;
	sigemptyset(&toggle);
	sigaddset(&toggle, SIGUSR1);
	sigprocmask(SIG_BLOCK, &toggle, NULL);
	if (argc < 4 || (argc > 4 && listen((int)strtol(argv[4], NULL, 10), 8) < 0))
		return 1;
	for (long vcpu = 0; vcpu < strtol(argv[3], NULL, 10); vcpu++) {
		char name[32];
		pthread_t thread;
		snprintf(name, sizeof(name), "CPU %ld/KVM", vcpu);
		if (pthread_create(&thread, NULL, run_vcpu, NULL) ||
		    pthread_setname_np(thread, name))
			return 1;
	}
	puts("ready");
	fflush(stdout);
	for (int signal_number; sigwait(&toggle, &signal_number) == 0;)
		is_busy = !is_busy;
	return 0;
}

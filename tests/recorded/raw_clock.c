/* raw_clock [PTP DEVICE]: prints this machine's CLOCK_MONOTONIC_RAW minus the KVM host's
 * CLOCK_REALTIME, in nanoseconds. A guest reads the host's clock from the device of ptp_kvm. */
#include <fcntl.h>
#include <linux/ptp_clock.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <time.h>

#define SECOND 1000000000LL

static long long now(clockid_t clock)
{
	struct timespec time;
	clock_gettime(clock, &time);
	return time.tv_sec * SECOND + time.tv_nsec;
}

static long long on_the_host(void)
{
	long long best = 0, narrowest = SECOND;
	for (int i = 0; i < 1000; i++) {
		long long before = now(CLOCK_MONOTONIC_RAW), real = now(CLOCK_REALTIME);
		long long width = now(CLOCK_MONOTONIC_RAW) - before;
		if (width < narrowest) {
			narrowest = width;
			best = before + width / 2 - real;
		}
	}
	return best;
}

int main(int argc, char **argv)
{
	if (argc < 2)
		return printf("%lld\n", on_the_host()) < 0;
	struct ptp_sys_offset_precise pair = { 0 };
	if (ioctl(open(argv[1], O_RDONLY | O_CLOEXEC), PTP_SYS_OFFSET_PRECISE, &pair) < 0) {
		perror(argv[1]);
		return 1;
	}
	return printf("%lld\n", (pair.sys_monoraw.sec - pair.device.sec) * SECOND +
					pair.sys_monoraw.nsec - pair.device.nsec) < 0;
}

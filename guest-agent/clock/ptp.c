#include "guest-agent/clock/ptp.h"

#include "common/io.h"
#include "common/protocol.h"
#include "guest-agent/base/children.h"
#include "guest-agent/base/sysfs.h"

#include <fcntl.h>
#include <linux/ptp_clock.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#define PRECISE_ERROR 5000 /* ns */
#define MODPROBE_LIMIT (10 * VP_SECOND)

static const char *const modules[] = { VP_PTP_MODULES };

static unsigned loaded_modules(void)
{
	unsigned loaded = 0;
	char state[16];
	for (unsigned i = 0; i < VP_COUNT(modules); i++)
		loaded |= (unsigned)vp_read_small(state, sizeof(state), "/sys/module/%s/initstate",
						  modules[i])
			  << i;
	return loaded;
}

static int open_clock(void)
{
	char path[VP_DEVICE_PATH_SIZE];
	return vp_find_device("ptp", "clock_name", "KVM virtual PTP", path)
		       ? open(path, O_RDONLY | O_CLOEXEC)
		       : -1;
}

void vp_ptp_open(struct vp_ptp *ptp)
{
	*ptp = (struct vp_ptp){ .fd = open_clock() };
	if (ptp->fd >= 0)
		return;
	ptp->present = loaded_modules();
	ptp->modprobe = fork();
	if (ptp->modprobe == 0) {
		setenv("PATH", "/usr/sbin:/sbin:/usr/bin:/bin", 1);
		execlp("modprobe", "modprobe", "-q", modules[0], (char *)NULL);
		_exit(1);
	}
}

void vp_ptp_await(struct vp_ptp *ptp, void (*meanwhile)(void *context), void *context)
{
	if (ptp->modprobe <= 0)
		return;
	for (uint64_t deadline = vp_now() + MODPROBE_LIMIT; !waitpid(ptp->modprobe, NULL, WNOHANG);
	     usleep(10000)) {
		if (vp_now() > deadline) {
			vp_child_end(ptp->modprobe);
			break;
		}
		meanwhile(context);
	}
	ptp->modprobe = 0;
	ptp->loaded = loaded_modules() & ~ptp->present;
	ptp->fd = open_clock();
}

void vp_ptp_close(struct vp_ptp *ptp)
{
	vp_closep(&ptp->fd);
	for (unsigned i = 0; i < VP_COUNT(modules); i++)
		if (ptp->loaded & 1U << i)
			syscall(SYS_delete_module, modules[i], O_NONBLOCK);
	ptp->loaded = 0;
}

static uint64_t nanoseconds(const struct ptp_clock_time *time)
{
	return (uint64_t)time->sec * VP_SECOND + time->nsec;
}

/* The precise call works only while the guest's clocksource is kvm-clock. */
static struct vp_ptp_reading read_between_own_clock(int fd)
{
	clockid_t clock = (clockid_t)(~(unsigned)fd << 3 | 3);
	struct vp_ptp_reading best = { .error = UINT64_MAX };
	for (int attempt = 0; attempt < 4; attempt++) {
		uint64_t before = vp_now(), host = vp_clock_ns(clock),
			 half = (vp_now() - before) / 2;
		if (half < best.error)
			best = (struct vp_ptp_reading){ before + half, host, half };
	}
	return best;
}

bool vp_ptp_send(const struct vp_ptp *ptp, struct vp_port *port)
{
	if (ptp->fd < 0)
		return false;
	struct ptp_sys_offset_precise precise = { 0 };
	struct vp_ptp_reading pair =
		ioctl(ptp->fd, PTP_SYS_OFFSET_PRECISE, &precise) == 0
			? (struct vp_ptp_reading){ nanoseconds(&precise.sys_monoraw),
						   nanoseconds(&precise.device), PRECISE_ERROR }
			: read_between_own_clock(ptp->fd);
	VP_AUTO_BUFFER message = { 0 };
	if (pair.host_real_time)
		vp_ptp_reading_encode(&pair, &message);
	vp_port_flush(port, VP_MSG_PTP, &message);
	return pair.host_real_time != 0;
}

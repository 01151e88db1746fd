#include "host/base/files.h"
#include "host/base/isolation.h"
#include "host/base/perf_tool.h"
#include "host/doctor/checks.h"
#include "host/perfdata/reader.h"
#include "host/source/deploy.h"
#include "host/source/tsc_clock.h"
#include "host/vm/kvm.h"

#define HOST "host"
#define CLOCKSOURCE "/sys/devices/system/clocksource/clocksource0/current_clocksource"

static char *setting(const char *path)
{
	VP_AUTO_BUFFER text = { 0 };
	vp_read_file(path, 256, &text);
	return g_strdup(g_strstrip(vp_buffer_text(&text)));
}

static bool check_perf(GPtrArray *results)
{
	g_autofree char *version = NULL;
	struct vp_error err;
	if (vp_perf_run((const char *[]){ "--version", NULL }, &version, &err) < 0) {
		vp_result_add(
			results, HOST, "perf", VP_FAILURE,
			"sudo apt install linux-perf    # Fedora, RHEL: sudo dnf install perf",
			"%s", err.message);
		return false;
	}
	vp_result_add(
		results, HOST, "perf", vp_perf_lacks_guests() ? VP_WARNING : VP_OK,
		"This perf cannot show guests, which takes 6.0 or later. Set PERF to a newer one.",
		"%s", g_strstrip(version));
	return true;
}

static void check_clock(GPtrArray *results)
{
	g_autofree char *clock = setting(CLOCKSOURCE);
	bool has_ptp = !strcmp(clock, "tsc") || !strcmp(clock, "arch_sys_counter");
	bool is_stable = vp_tsc_is_stable(), has_offsets = !access(VP_KVM_DEBUGFS, R_OK | X_OK);
	if (is_stable && !has_offsets)
		vp_result_add(results, HOST, "clock", VP_WARNING,
			      "Run it with sudo, and if need be: sudo mount -t debugfs none "
			      "/sys/kernel/debug",
			      "the clocksource is %s, but " VP_KVM_DEBUGFS
			      " cannot be read, so guests "
			      "without ptp_kvm have their clocks joined by round trips",
			      clock);
	else
		vp_result_add(results, HOST, "clock", has_ptp || is_stable ? VP_OK : VP_WARNING,
			      "echo tsc | sudo tee " CLOCKSOURCE, "the clocksource is %s%s", clock,
			      is_stable
				      ? ", and KVM tells the TSC offsets of guests without ptp_kvm"
			      : has_ptp ? ""
					: ", so guests get no ptp_kvm, and their clocks are "
					  "joined by round trips");
}

static void check_settings(GPtrArray *results)
{
	g_autofree char *paranoid = setting("/proc/sys/kernel/perf_event_paranoid");
	bool allowed = vp_perf_can_open(PERF_TYPE_SOFTWARE, PERF_COUNT_SW_CPU_CLOCK, 0);
	vp_result_add(results, HOST, "permissions", allowed ? VP_OK : VP_FAILURE,
		      "Run it with sudo, or: sudo sysctl kernel.perf_event_paranoid=-1",
		      "all CPUs %s be sampled (kernel.perf_event_paranoid is %s)",
		      allowed ? "may" : "may not", paranoid);
	bool has_kvm = !access("/dev/kvm", F_OK);
	vp_result_add(results, HOST, "kvm", has_kvm ? VP_OK : VP_FAILURE,
		      "Turn virtualization on in the firmware, then: sudo modprobe kvm_intel    # "
		      "or kvm_amd",
		      "/dev/kvm %s",
		      has_kvm ? "exists" : "is missing, and only KVM guests give guest samples");
	vp_result_add(results, HOST, "event", VP_OK, NULL, "the default is %s",
		      vp_perf_default_event());
	check_clock(results);
	g_autofree char *agent = NULL;
	struct vp_error err;
	bool found = vp_agent_find(&agent, &err) == 0 && !access(agent, R_OK);
	vp_result_add(results, HOST, "agent", found ? VP_OK : VP_WARNING,
		      "export VIRT_PERF_AGENT=/path/to/virt-perf-agent", "%s%s",
		      agent ? agent : err.message, agent && !found ? " cannot be read" : "");
}

struct guest_samples {
	struct vp_header *header;
	uint64_t count, with_address;
};

static int count_sample(const struct vp_record *record, void *context, struct vp_error *err)
{
	(void)err;
	struct guest_samples *samples = context;
	if (record->type != PERF_RECORD_SAMPLE || !vp_record_is_guest(record))
		return 0;
	const struct vp_sample_offsets *at = &vp_header_owner(samples->header, record)->event->at;
	samples->count++;
	samples->with_address +=
		at->ip && record->size >= at->end && vp_load64(record->data + at->ip);
	return 0;
}

/* `cpus` is NULL for all. A frequency would turn the tick on for every nohz_full CPU, so this gives
 * a period, which suits both cycles and nanoseconds. */
static int record_briefly(const char *path, const char *cpus, struct guest_samples *samples,
			  struct vp_error *err)
{
	g_autofree char *where = cpus ? g_strconcat("--cpu=", cpus, NULL) : g_strdup("-a");
	VP_TRY(vp_perf_run((const char *[]){ "record", where, "-c", "1000000", "-B", "-N", "-e",
					     vp_perf_default_event(), "-k", "CLOCK_MONOTONIC_RAW",
					     "-o", path, "--", "sleep", "1", NULL },
			   NULL, err));
	VP_AUTO(vp_reader_freep) struct vp_reader *reader = NULL;
	VP_TRY(vp_reader_open(path, &reader, err));
	samples->header = vp_reader_header(reader);
	return vp_reader_each(reader, count_sample, samples, err);
}

static void check_recording(GPtrArray *results)
{
	g_autofree char *directory = g_dir_make_tmp("virt-perf.XXXXXX", NULL);
	g_autofree char *path =
		g_build_filename(directory ? directory : "/nonexistent", "perf.data", NULL);
	struct guest_samples samples = { 0 };
	VP_AUTO(vp_isolation_clear) struct vp_isolation host = vp_isolation_read("/sys");
	struct vp_error err;
	if (record_briefly(path, host.housekeeping, &samples, &err) < 0)
		vp_result_add(results, HOST, "recording", VP_FAILURE,
			      "sudo perf record -a -k CLOCK_MONOTONIC_RAW -- sleep 1    # shows "
			      "perf's own advice",
			      "%s", err.message);
	else if (!samples.count && host.isolated)
		vp_result_add(
			results, HOST, "recording", VP_WARNING,
			"Run it again while a guest is busy. 'virt-perf record -C' also samples "
			"isolated CPUs.",
			"one second gave no guest samples, but the isolated CPUs %s were left out",
			host.isolated);
	else if (!samples.count)
		vp_result_add(results, HOST, "recording", VP_WARNING,
			      "Run it again while a guest is busy. If one was, the PMU is passed "
			      "through to guests; then:\n"
			      "sudo virt-perf record --all -e cpu-clock:HG",
			      "one second gave no guest samples");
	else
		vp_result_add(results, HOST, "recording",
			      samples.with_address * 2 > samples.count ? VP_OK : VP_FAILURE,
			      "Protected guests (SEV-ES, SEV-SNP, TDX) hide their addresses. Let "
			      "them sample themselves:\n"
			      "sudo virt-perf record --all --guest-stacks",
			      "one second gave %" PRIu64 " guest samples, %" PRIu64
			      " with an address",
			      samples.count, samples.with_address);
	if (directory)
		vp_remove_tree(directory);
}

void vp_check_host(GPtrArray *results)
{
	bool has_perf = check_perf(results);
	check_settings(results);
	if (has_perf)
		check_recording(results);
}

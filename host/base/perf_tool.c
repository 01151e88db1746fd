#include "host/base/perf_tool.h"

#include <linux/perf_event.h>
#include <sys/syscall.h>

bool vp_perf_can_open(uint32_t type, uint64_t config, int cpu)
{
	struct perf_event_attr attr = { .type = type,
					.size = PERF_ATTR_SIZE_VER0,
					.config = config,
					.sample_period = VP_SECOND,
					.disabled = 1,
					.exclude_kernel = cpu < 0 };
	VP_AUTO(vp_closep)
	int fd = (int)syscall(SYS_perf_event_open, &attr, cpu < 0 ? 0 : -1, cpu, -1,
			      PERF_FLAG_FD_CLOEXEC);
	return fd >= 0;
}

const char *vp_perf_default_event(void)
{
	/* perf's own default is precise and for the host only, and either hides guests from a PMU.
	 */
	return vp_perf_can_open(PERF_TYPE_HARDWARE, PERF_COUNT_HW_CPU_CYCLES, -1) ? "cycles:HG"
										  : "cpu-clock:HG";
}

int vp_perf_find(char **path, struct vp_error *err)
{
	const char *chosen = g_getenv("PERF");
	const char *name = chosen && *chosen ? chosen : "perf";
	*path = g_find_program_in_path(name);
	if (!*path)
		return vp_error_set(
			err, ENOENT,
			"%s is not found. Install perf (Debian: linux-perf; Ubuntu: "
			"linux-tools-$(uname -r); Fedora, RHEL: perf), or set PERF to its path",
			name);
	return 0;
}

int vp_perf_run(const char *const *arguments, char **output, struct vp_error *err)
{
	g_autofree char *perf = NULL;
	VP_TRY(vp_perf_find(&perf, err));
	g_autoptr(GPtrArray) argv = g_ptr_array_new();
	g_ptr_array_add(argv, perf);
	do
		g_ptr_array_add(argv, (char *)*arguments);
	while (*arguments++);
	g_autoptr(GError) error = NULL;
	g_autofree char *printed = NULL;
	g_autofree char *complaint = NULL;
	int status = 0;
	if (!g_spawn_sync(NULL, (char **)argv->pdata, NULL, G_SPAWN_DEFAULT, NULL, NULL, &printed,
			  &complaint, &status, &error))
		return vp_error_set(err, ENOEXEC, "%s", error->message);
	if (status)
		return vp_error_set(err, EIO, "perf failed: %.300s",
				    g_strstrip(g_strdelimit(complaint, "\n\t", ' ')));
	if (output)
		*output = g_steal_pointer(&printed);
	return 0;
}

static bool has_config(void)
{
	g_autofree char *own = g_build_filename(g_get_home_dir(), ".perfconfig", NULL);
	return g_getenv("PERF_CONFIG") || !access(own, F_OK) || !access("/etc/perfconfig", F_OK);
}

char *vp_perf_cache_dir(void)
{
	g_autofree char *setting = NULL;
	struct vp_error ignored;
	if (has_config() &&
	    vp_perf_run((const char *[]){ "config", "buildid.dir", NULL }, &setting, &ignored) ==
		    0 &&
	    g_str_has_prefix(setting, "buildid.dir="))
		return g_strstrip(g_strdup(strchr(setting, '=') + 1));
	return g_getenv("HOME") ? g_build_filename(g_getenv("HOME"), ".debug", NULL)
				: g_strdup(".debug");
}

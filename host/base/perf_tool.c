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

bool vp_has_tracepoint(const char *system, const char *name)
{
	g_autofree char *own = g_build_filename("/sys/kernel/tracing/events", system, name, NULL);
	g_autofree char *in_debugfs =
		g_build_filename("/sys/kernel/debug/tracing/events", system, name, NULL);
	return access(own, F_OK) == 0 || access(in_debugfs, F_OK) == 0;
}

bool vp_pmu_is_mediated(const char *modules)
{
	static const char *const names[] = { "kvm", "kvm_amd", "kvm_intel" };
	for (size_t i = 0; i < VP_COUNT(names); i++) {
		g_autofree char *path =
			g_build_filename(modules, names[i], "parameters/enable_mediated_pmu", NULL);
		VP_AUTO_BUFFER value = { 0 };
		if (vp_read_file(path, 16, &value) == 0 && value.len &&
		    (value.data[0] == 'Y' || value.data[0] == '1'))
			return true;
	}
	return false;
}

const char *vp_perf_default_event(void)
{
	/* perf's own default is precise and for the host only, and either hides guests. */
	bool has_pmu = !vp_pmu_is_mediated(VP_SYS_MODULE) &&
		       vp_perf_can_open(PERF_TYPE_HARDWARE, PERF_COUNT_HW_CPU_CYCLES, -1);
	return has_pmu ? "cycles:HG" : "cpu-clock:HG";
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

/* Returns perf's wait status. */
static int spawn(const char *const *arguments, char **printed, char **complaint,
		 struct vp_error *err)
{
	g_autofree char *perf = NULL;
	VP_TRY(vp_perf_find(&perf, err));
	g_autoptr(GPtrArray) argv = g_ptr_array_new();
	g_ptr_array_add(argv, perf);
	do
		g_ptr_array_add(argv, (char *)*arguments);
	while (*arguments++);
	g_autoptr(GError) error = NULL;
	int status = 0;
	if (!g_spawn_sync(NULL, (char **)argv->pdata, NULL, G_SPAWN_DEFAULT, NULL, NULL, printed,
			  complaint, &status, &error))
		return vp_error_set(err, ENOEXEC, "%s", error->message);
	return status;
}

int vp_perf_run(const char *const *arguments, char **output, struct vp_error *err)
{
	g_autofree char *printed = NULL;
	g_autofree char *complaint = NULL;
	int status = spawn(arguments, &printed, &complaint, err);
	VP_TRY(status);
	if (status) {
		/* perf gives its reason first, and may go on with pages of usage. */
		g_autoptr(GRegex) filler =
			g_regex_new("(?s)\\s+(Usage: .*)?", G_REGEX_RAW, 0, NULL);
		g_autofree char *reason =
			g_regex_replace_literal(filler, complaint, -1, 0, " ", 0, NULL);
		return vp_error_set(err, EIO, "perf failed: %.400s", g_strstrip(reason));
	}
	if (output)
		*output = g_steal_pointer(&printed);
	return 0;
}

static void *ask_usage(void *command)
{
	g_autofree char *printed = NULL;
	g_autofree char *complaint = NULL;
	struct vp_error ignored;
	if (spawn((const char *[]){ command, "-h", NULL }, &printed, &complaint, &ignored) < 0)
		return g_strdup("");
	return g_strconcat(printed, complaint, NULL);
}

const char *vp_perf_record_usage(void)
{
	static GOnce once = G_ONCE_INIT;
	return g_once(&once, ask_usage, (char *)"record");
}

/* Vendors backport features and keep the version: RHEL 9's perf calls itself 5.14. This one text
 * answers all that a start has to know of a recent perf. */
static const char *inject_usage(void)
{
	static GOnce once = G_ONCE_INIT;
	return g_once(&once, ask_usage, (char *)"inject");
}

/* The option came with the guest machines of ID_INDEX records, in upstream's 6.0. */
static bool has_guests(void)
{
	return strstr(inject_usage(), "--guest-data");
}

bool vp_perf_answers(void)
{
	return strstr(inject_usage(), "Usage: perf inject");
}

bool vp_perf_lacks_guests(void)
{
	return vp_perf_answers() && !has_guests();
}

bool vp_perf_has_control(void)
{
	/* --control is the older feature, from upstream's 5.9. */
	return has_guests() || (vp_perf_answers() && strstr(vp_perf_record_usage(), "--control"));
}

unsigned vp_perf_release_of(const char *version)
{
	char *end;
	guint64 major = g_ascii_strtoull(version, &end, 10);
	guint64 minor = *end == '.' ? g_ascii_strtoull(end + 1, NULL, 10) : 0;
	return major < 1000 && minor < 1000 ? VP_PERF_RELEASE((unsigned)major, (unsigned)minor) : 0;
}

static void *ask_version(void *unused)
{
	(void)unused;
	static char version[64];
	static const char start[] = "perf version ";
	g_autofree char *text = NULL;
	struct vp_error ignored;
	if (vp_perf_run((const char *[]){ "--version", NULL }, &text, &ignored) == 0 &&
	    g_str_has_prefix(text, start))
		g_strlcpy(version, g_strchomp(text) + strlen(start), sizeof(version));
	return version;
}

const char *vp_perf_version(void)
{
	static GOnce once = G_ONCE_INIT;
	return g_once(&once, ask_version, NULL);
}

int vp_perf_check_installed(struct vp_error *err)
{
	struct vp_error why;
	/* The scripts of Ubuntu and of older Debian name the package that is missing. */
	if (vp_perf_answers() ||
	    vp_perf_run((const char *[]){ "--version", NULL }, NULL, &why) == 0 ||
	    !g_regex_match_simple("linux-(tools|perf)-[0-9]", why.message, G_REGEX_RAW, 0))
		return 0;
	return vp_error_set(
		err, ENOENT,
		"perf is not installed for this kernel. Install it, or set PERF to another "
		"one; %s",
		why.message);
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

#include "host/source/deploy.h"

#include "host/source/qga_commands.h"

#define AGENT "virt-perf-agent"
#define MAX_AGENT_BYTES (64U << 20)

/* Clears what a killed run left, and prints a new private directory that allows programs. qemu-ga
 * creates files for all to write, so the directory has to come first. */
static const char make_directory[] =
	"places='/run /dev/shm /tmp /var/tmp /dev /root /'\n"
	"for place in $places; do rm -rf $place/.virt-perf-deploy.*; done\n"
	"for place in $places; do\n"
	"  dir=$place/.virt-perf-deploy.$1\n"
	"  mkdir -m 700 $dir 2>/dev/null || continue\n"
	"  if echo '#!/bin/sh' >$dir/try && chmod 700 $dir/try && $dir/try 2>/dev/null; then\n"
	"    rm $dir/try; echo $dir; exit 0\n"
	"  fi\n"
	"  rm -rf $dir\n"
	"done\n"
	"echo \"no directory in the guest allows a program; tried $places\" >&2; exit 1";

int vp_agent_find(char **path, struct vp_error *err)
{
	const char *chosen = g_getenv("VIRT_PERF_AGENT");
	if (chosen) {
		*path = g_strdup(chosen);
		return 0;
	}
	g_autofree char *self = g_file_read_link("/proc/self/exe", NULL);
	g_autofree char *folder = g_path_get_dirname(self ? self : ".");
	static const char *const places[] = { "../guest-agent", "../libexec/virt-perf",
					      VP_AGENT_DIR };
	for (size_t i = 0; i < VP_COUNT(places); i++) {
		g_autofree char *place = g_canonicalize_filename(places[i], folder);
		*path = g_build_filename(place, AGENT, NULL);
		if (!access(*path, R_OK))
			return 0;
		g_clear_pointer(path, g_free);
	}
	return vp_error_set(err, ENOENT,
			    AGENT " is not in " VP_AGENT_DIR
				  "; install virt-perf again, or set VIRT_PERF_AGENT to its path");
}

int vp_agent_deploy(struct vp_qga *qga, struct vp_error *err)
{
	g_autofree char *agent = NULL;
	VP_TRY(vp_agent_find(&agent, err));
	VP_AUTO_BUFFER program = { 0 };
	int r = vp_read_file(agent, MAX_AGENT_BYTES, &program);
	if (r < 0)
		return vp_error_set(err, -r, "cannot read %s: %s", agent, g_strerror(-r));

	g_autofree char *unique = g_strdup_printf("%08x%08x", g_random_int(), g_random_int());
	g_autofree char *directory = NULL;
	VP_TRY(vp_qga_run_script(qga, make_directory, unique, &directory, err));
	if (!g_str_has_suffix(directory, unique))
		return vp_error_set(err, EBADMSG,
				    "the guest's shell did not make a directory for the agent");
	g_autofree char *path = g_build_filename(directory, AGENT, NULL);
	r = vp_qga_write_file(qga, path, vp_buffer_cursor(&program), err);
	if (r == 0)
		r = vp_qga_run_script(qga, "chmod 700 \"$1\" && exec \"$1\" --ephemeral", path,
				      NULL, err);
	struct vp_error ignored;
	if (r < 0)
		vp_qga_run_script(qga, "rm -rf \"$1\"", directory, NULL, &ignored);
	return r;
}

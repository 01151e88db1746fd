#include "host/cli/saver.h"

#include <sys/mman.h>
#include <sys/wait.h>

#define PREFIX "virt-perf: "

struct vp_saver {
	GPid pid;
	int messages;
	char *profile;
};

/* A Ctrl-C is for the recording, and must not cost the profile. */
static void leave_terminal(void *unused)
{
	(void)unused;
	setpgid(0, 0);
}

static char *path_for_now(const char *destination)
{
	g_autoptr(GDateTime) now = g_date_time_new_now_utc();
	g_autofree char *name = g_date_time_format(now, "perf-%Y%m%d-%H%M%SZ.data");
	return g_build_filename(destination, name, NULL);
}

int vp_saver_start(const char *directory, const char *destination, struct vp_saver **out,
		   struct vp_error *err)
{
	/* In memory, so that a full disk can be told of. */
	VP_AUTO(vp_closep) int messages = memfd_create("messages", MFD_CLOEXEC);
	if (messages < 0)
		return vp_error_errno(err, "cannot save a profile");
	g_autofree char *profile = path_for_now(destination);
	/* This is the same build also after an upgrade. */
	const char *const argv[] = { "/proc/self/exe", "virt-perf", "monitor",
				     "--quiet",	       "--output",  directory,
				     "--save",	       profile,	    NULL };
	GPid pid;
	g_autoptr(GError) error = NULL;
	if (!g_spawn_async_with_pipes_and_fds(NULL, argv, NULL,
					      G_SPAWN_DO_NOT_REAP_CHILD |
						      G_SPAWN_FILE_AND_ARGV_ZERO |
						      G_SPAWN_STDOUT_TO_DEV_NULL,
					      leave_terminal, NULL, -1, -1, messages, NULL, NULL, 0,
					      &pid, NULL, NULL, NULL, &error))
		return vp_error_set(err, ENOEXEC, "cannot save a profile: %s", error->message);
	*out = g_new(struct vp_saver, 1);
	**out = (struct vp_saver){ pid, vp_take_fd(&messages), g_steal_pointer(&profile) };
	return 0;
}

bool vp_saver_has_ended(struct vp_saver *s)
{
	siginfo_t child = { 0 };
	return waitid(P_PID, (id_t)s->pid, &child, WEXITED | WNOHANG | WNOWAIT) < 0 || child.si_pid;
}

int vp_saver_finish(struct vp_saver *s, char **profile, struct vp_error *err)
{
	g_autofree struct vp_saver *saver = s;
	g_autofree char *path = saver->profile;
	VP_AUTO(vp_closep) int messages = saver->messages;
	int status = 0;
	vp_progress(path, "saving", 0, 0, NULL);
	TEMP_FAILURE_RETRY(waitpid(saver->pid, &status, 0));
	vp_progress_done(path);
	if (!status) {
		*profile = g_steal_pointer(&path);
		return 0;
	}
	VP_AUTO_BUFFER said = { 0 };
	lseek(messages, 0, SEEK_SET);
	vp_read_fd(messages, sizeof(err->message), &said);
	const char *words = g_strchomp(vp_buffer_text(&said));
	return vp_error_set(err, EIO, "cannot save %s: %s", path,
			    WIFSIGNALED(status)		      ? g_strsignal(WTERMSIG(status))
			    : g_str_has_prefix(words, PREFIX) ? words + strlen(PREFIX)
							      : words);
}

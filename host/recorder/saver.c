#include "host/recorder/saver.h"

#include "host/recorder/retention.h"

#include <signal.h>
#include <sys/mman.h>
#include <sys/wait.h>

#define PREFIX "virt-perf: "

struct vp_saver {
	GPid pid;
	int messages;
	char *profile;
};

/* A Ctrl-C or a hangup is for the recording, and must not cost the profile. */
static void leave_terminal(void *unused)
{
	(void)unused;
	setpgid(0, 0);
	signal(SIGHUP, SIG_IGN);
}

int vp_saver_start(const char *directory, const char *destination, uint64_t until,
		   struct vp_saver **out, struct vp_error *err)
{
	/* The messages go into memory, so that a full disk can be reported. */
	VP_AUTO(vp_closep) int messages = memfd_create("messages", MFD_CLOEXEC);
	if (messages < 0)
		return vp_error_errno(err, "cannot save a profile");
	g_autofree char *profile = vp_retention_new_path(destination);
	g_autofree char *end = g_strdup_printf("--save-until=%" PRIu64, until);
	/* This is the same build also after an upgrade. */
	const char *const argv[] = {
		"/proc/self/exe", "virt-perf", "monitor", "--quiet", "--output",
		directory,	  "--save",    profile,	  end,	     NULL
	};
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
	/* Later profiles wait for this one, so it must not stay stopped. */
	vp_resume_child(s->pid);
	siginfo_t child = { 0 };
	return waitid(P_PID, (id_t)s->pid, &child, WEXITED | WNOHANG | WNOWAIT) < 0 || child.si_pid;
}

/* Only the saver's message shows whether the full disk is that of the profile or of the scratch
 * files. */
static bool has_filled_disk(const char *words, const char *profile)
{
	return strstr(words, profile) &&
	       (strstr(words, g_strerror(ENOSPC)) || strstr(words, g_strerror(EDQUOT)));
}

int vp_saver_finish(struct vp_saver *s, char **profile, struct vp_error *err)
{
	g_autofree struct vp_saver *saver = s;
	g_autofree char *path = saver->profile;
	VP_AUTO(vp_closep) int messages = saver->messages;
	int status = 0;
	vp_progress(path, "saving", 0, 0, NULL);
	while (TEMP_FAILURE_RETRY(waitpid(saver->pid, &status, WUNTRACED)) > 0 &&
	       WIFSTOPPED(status))
		kill(saver->pid, SIGCONT);
	vp_progress_done(path);
	if (!status) {
		*profile = g_steal_pointer(&path);
		return 0;
	}
	vp_retention_remove_unfinished(path);
	VP_AUTO_BUFFER said = { 0 };
	lseek(messages, 0, SEEK_SET);
	vp_read_fd(messages, sizeof(err->message), &said);
	const char *words = g_strchomp(vp_buffer_text(&said));
	return vp_error_set(err, has_filled_disk(words, path) ? ENOSPC : EIO, "cannot save %s: %s",
			    path,
			    WIFSIGNALED(status)		      ? g_strsignal(WTERMSIG(status))
			    : g_str_has_prefix(words, PREFIX) ? words + strlen(PREFIX)
							      : words);
}

#include "host/counters/stuck_threads.h"

#include "common/text.h"
#include "host/base/files.h"
#include "host/base/string_hash.h"

#include <stdlib.h>
#include <sys/syscall.h>

#define CALLS_BETWEEN_SEARCHES 3
#define MOST_REPORTED 8

struct vp_stuck_threads {
	char *process;
	GHashTable *sleepers; /* how often each had run, by the name of its directory */
	unsigned calls;
};

static GHashTable *no_sleepers(void)
{
	return g_hash_table_new_full(vp_string_hash, g_str_equal, g_free, g_free);
}

struct vp_stuck_threads *vp_stuck_threads_new(const char *root, uint32_t pid)
{
	struct vp_stuck_threads threads = { g_strdup_printf("%s/proc/%u", root, pid), no_sleepers(),
					    0 };
	return g_memdup2(&threads, sizeof threads);
}

void vp_stuck_threads_free(struct vp_stuck_threads *threads)
{
	if (!threads)
		return;
	g_free(threads->process);
	g_hash_table_unref(threads->sleepers);
	g_free(threads);
}

static bool sleeps_uninterruptibly(const char *task)
{
	g_autofree char *stat = vp_read_text(task, "stat");
	const char *after_name = stat ? strrchr(stat, ')') : NULL;
	return after_name && g_str_has_prefix(after_name, ") D");
}

static char *file_of_call(const char *process, const char *task)
{
	static const long calls[] = { SYS_pread64,   SYS_pwrite64,  SYS_preadv, SYS_pwritev,
				      SYS_preadv2,   SYS_pwritev2,  SYS_fsync,	SYS_fdatasync,
				      SYS_fallocate, SYS_ftruncate, SYS_lseek,	SYS_ioctl };
	g_autofree char *text = vp_read_text(task, "syscall");
	char *words[2];
	if (!text || vp_text_split(text, words, 2) < 2)
		return NULL;
	for (size_t i = 0; i < VP_COUNT(calls); i++) {
		if (strtol(words[0], NULL, 10) != calls[i])
			continue;
		g_autofree char *link =
			g_strdup_printf("%s/fd/%ld", process, strtol(words[1], NULL, 16));
		return g_file_read_link(link, NULL);
	}
	return NULL;
}

static void clear_thread(void *thread)
{
	g_free(((struct vp_stuck_thread *)thread)->file);
}

GArray *vp_stuck_threads_poll(struct vp_stuck_threads *threads)
{
	GArray *stuck = g_array_new(FALSE, FALSE, sizeof(struct vp_stuck_thread));
	g_array_set_clear_func(stuck, clear_thread);
	if (threads->calls++ % CALLS_BETWEEN_SEARCHES && !g_hash_table_size(threads->sleepers))
		return stuck;
	g_autoptr(GHashTable) earlier = threads->sleepers;
	threads->sleepers = no_sleepers();
	g_autofree char *all = g_build_filename(threads->process, "task", NULL);
	g_autoptr(GDir) tids = g_dir_open(all, 0, NULL);
	for (const char *tid; tids && (tid = g_dir_read_name(tids));) {
		g_autofree char *task = g_build_filename(all, tid, NULL);
		/* A thread that has run since has other figures there. */
		char *runs = sleeps_uninterruptibly(task) ? vp_read_text(task, "schedstat") : NULL;
		if (!runs)
			continue;
		g_hash_table_insert(threads->sleepers, g_strdup(tid), runs);
		if (g_strcmp0(runs, g_hash_table_lookup(earlier, tid)) != 0 ||
		    stuck->len >= MOST_REPORTED)
			continue;
		struct vp_stuck_thread thread = { .file = file_of_call(threads->process, task) };
		g_autofree char *function = vp_read_text(task, "wchan");
		if (function && strcmp(function, "0") != 0)
			g_strlcpy(thread.function, function, sizeof thread.function);
		g_array_append_val(stuck, thread);
	}
	return stuck;
}

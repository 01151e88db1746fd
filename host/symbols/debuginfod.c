#include "host/symbols/debuginfod.h"

#include <dlfcn.h>
#include <stdlib.h>

/* A guest chooses the ids, and must not keep the host asking for ever. */
#define MAX_QUERIES 1024
/* A server that does not answer costs its whole timeout for each file. */
#define MAX_FAILURES_IN_A_ROW 3

struct vp_debuginfod {
	void *handle; /* NULL until it is needed, and without the library */
	int (*find[2])(void *handle, const unsigned char *id, int id_len, char **path);
	void (*end)(void *handle);
	unsigned queries, failures;
};

/* The file that this thread is fetching. */
static _Thread_local const char *fetching;

struct vp_debuginfod *vp_debuginfod_new(void)
{
	const char *urls = g_getenv("DEBUGINFOD_URLS");
	return urls && *urls ? g_new0(struct vp_debuginfod, 1) : NULL;
}

void vp_debuginfod_free(struct vp_debuginfod *client)
{
	if (client && client->handle)
		client->end(client->handle);
	g_free(client);
}

static int show_progress(void *handle, long done, long total)
{
	(void)handle;
	vp_progress(fetching, "asking debuginfod", (uint64_t)MAX(done, 0), (uint64_t)MAX(total, 0),
		    VP_UNIT_BYTES);
	return vp_interrupted();
}

/* libdebuginfod is loaded on demand, since it brings in curl and TLS, which most runs never need.
 */
static void load_library(struct vp_debuginfod *client)
{
	void *library = dlopen("libdebuginfod.so.1", RTLD_NOW);
	void *(*begin)(void) = NULL;
	void (*set_progress)(void *handle, int (*show)(void *, long, long)) = NULL;
	if (library) {
		*(void **)&begin = dlsym(library, "debuginfod_begin");
		*(void **)&set_progress = dlsym(library, "debuginfod_set_progressfn");
		*(void **)&client->end = dlsym(library, "debuginfod_end");
		*(void **)&client->find[VP_DEBUGINFOD_DEBUG_FILE] =
			dlsym(library, "debuginfod_find_debuginfo");
		*(void **)&client->find[VP_DEBUGINFOD_PROGRAM] =
			dlsym(library, "debuginfod_find_executable");
	}
	if (begin && set_progress && client->end && client->find[0] && client->find[1]) {
		client->handle = begin();
		if (client->handle)
			set_progress(client->handle, show_progress);
	}
	if (!client->handle)
		vp_warn("DEBUGINFOD_URLS is set, but libdebuginfod is not installed");
}

char *vp_debuginfod_fetch(struct vp_debuginfod *client, enum vp_debuginfod_kind kind,
			  const struct vp_buildid *id, const char *subject)
{
	if (!client->queries++)
		load_library(client);
	if (client->queries == MAX_QUERIES + 1 && client->handle)
		vp_warn("debuginfod is asked for no more than %d files", MAX_QUERIES);
	client->queries = MIN(client->queries, MAX_QUERIES + 1);
	if (!client->handle || client->queries > MAX_QUERIES ||
	    client->failures == MAX_FAILURES_IN_A_ROW || vp_interrupted())
		return NULL;

	char *path = NULL;
	fetching = subject;
	int result = client->find[kind](client->handle, id->bytes, id->len, &path);
	vp_progress_done(subject);
	client->failures = result >= 0 || result == -ENOENT ? 0 : client->failures + 1;
	if (client->failures)
		vp_warn("debuginfod gave no answer for %s: %s%s", subject, g_strerror(-result),
			client->failures == MAX_FAILURES_IN_A_ROW ? "; it is not asked again" : "");
	if (result < 0)
		return NULL;
	close(result);
	char *copy = g_strdup(path);
	free(path);
	return copy;
}

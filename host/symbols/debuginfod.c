#include "host/symbols/debuginfod.h"

#include "host/base/base.h"

#include <dlfcn.h>

/* A guest chooses the ids, and must not keep the host asking for ever. */
#define MAX_QUERIES 1024

struct client {
	void *handle;
	int (*find)(void *handle, const unsigned char *id, int id_len, char **path);
};

/* Loaded on demand: it brings in curl and TLS, which most runs never need. */
static struct client connect_client(void)
{
	struct client client = { 0 };
	void *library = dlopen("libdebuginfod.so.1", RTLD_NOW);
	void *(*begin)(void) = NULL;
	if (library) {
		*(void **)&begin = dlsym(library, "debuginfod_begin");
		*(void **)&client.find = dlsym(library, "debuginfod_find_debuginfo");
	}
	if (begin && client.find)
		client.handle = begin();
	else
		vp_warn("DEBUGINFOD_URLS is set, but libdebuginfod is not installed");
	return client;
}

int vp_debuginfod_open(const struct vp_buildid *id)
{
	static struct client client;
	static unsigned queries;
	const char *urls = g_getenv("DEBUGINFOD_URLS");
	if (!urls || !*urls || !id->len || queries >= MAX_QUERIES)
		return -1;
	if (!queries++)
		client = connect_client();
	int fd = client.handle ? client.find(client.handle, id->bytes, id->len, NULL) : -1;
	return MAX(fd, -1);
}

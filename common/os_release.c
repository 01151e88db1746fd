#include "common/os_release.h"

#include "common/cleanup.h"
#include "common/io.h"

#include <stdio.h>

#define MAX_BYTES (64U << 10)

static void take_value(const char *line, const char *key, char *out, size_t size)
{
	if (strncmp(line, key, strlen(key)) != 0)
		return;
	const char *value = line + strlen(key);
	value += *value == '"' || *value == '\'';
	snprintf(out, size, "%.*s", (int)strcspn(value, "\"'\r"), value);
}

struct vp_os_release vp_os_release_read(int root_fd)
{
	struct vp_os_release os = { 0 };
	VP_AUTO(vp_closep) int fd = vp_open_in_root(root_fd, "/etc/os-release");
	if (fd < 0)
		fd = vp_open_in_root(root_fd, "/usr/lib/os-release");
	VP_AUTO_BUFFER text = { 0 };
	if (fd < 0 || vp_read_fd(fd, MAX_BYTES, &text) < 0)
		return os;
	for (char *rest = vp_buffer_text(&text), *line; (line = strsep(&rest, "\n"));) {
		take_value(line, "ID=", os.id, sizeof(os.id));
		take_value(line, "ID_LIKE=", os.id_like, sizeof(os.id_like));
	}
	return os;
}

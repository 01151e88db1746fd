#include "guest-agent/base/sysfs.h"

#include "common/cleanup.h"

#include <fcntl.h>
#include <limits.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

bool vp_read_small(char *text, size_t size, const char *path_format, ...)
{
	char path[PATH_MAX];
	va_list args;
	va_start(args, path_format);
	vsnprintf(path, sizeof(path), path_format, args);
	va_end(args);
	VP_AUTO(vp_closep) int fd = open(path, O_RDONLY | O_CLOEXEC);
	ssize_t n = fd < 0 ? -1 : read(fd, text, size - 1);
	size_t len = n > 0 ? (size_t)n : 0;
	text[len && text[len - 1] == '\n' ? len - 1 : len] = '\0';
	return n > 0;
}

bool vp_find_device(const char *class_name, const char *attribute, const char *value,
		    char path[VP_DEVICE_PATH_SIZE])
{
	snprintf(path, VP_DEVICE_PATH_SIZE, "/sys/class/%s", class_name);
	VP_AUTO(vp_closedirp) DIR *dir = opendir(path);
	for (const struct dirent *entry; dir && (entry = readdir(dir));) {
		char text[128];
		if (vp_read_small(text, sizeof(text), "/sys/class/%s/%s/%s", class_name,
				  entry->d_name, attribute) &&
		    !strcmp(text, value)) {
			snprintf(path, VP_DEVICE_PATH_SIZE, "/dev/%s", entry->d_name);
			return true;
		}
	}
	return false;
}

unsigned vp_pid_of_entry(const char *name)
{
	return (unsigned)strtoul(name, NULL, 10);
}

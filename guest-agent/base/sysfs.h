/* Small files in /proc and /sys. */
#pragma once

#include "common/error.h"

#include <stdbool.h>
#include <stddef.h>

#define VP_DEVICE_PATH_SIZE 272

/* Reads the start of a file, without its last line end. The text is empty if that fails. */
bool vp_read_small(char *text, size_t size, const char *path_format, ...) VP_PRINTF(3);
/* Finds the device of a class that has an attribute, without the help of udev. */
bool vp_find_device(const char *class_name, const char *attribute, const char *value,
		    char path[VP_DEVICE_PATH_SIZE]);
/* Returns a directory entry's name as a pid, or 0. */
unsigned vp_pid_of_entry(const char *name);

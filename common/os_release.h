/* Which distribution a system runs, by its os-release file. */
#pragma once

/* Both strings are empty if they are not known. They are untrusted, and may only be compared. */
struct vp_os_release {
	char id[32];
	char id_like[96]; /* the ids of related distributions, closest first, between spaces */
};

/* Reads the file of the system whose root directory is `root_fd`. */
struct vp_os_release vp_os_release_read(int root_fd);

#include "host/symbols/distributions.h"

#include "host/base/base.h"

#define DBGSYM "-dbgsym packages (libc6-dbg for libc)"
#define DNF "-debuginfo packages (dnf download --debuginfo)"
#define ZYPPER "-debuginfo packages (zypper download)"

static const struct distribution {
	const char *id;
	struct vp_debug_advice advice;
} distributions[] = {
	{ "debian", { "https://debuginfod.debian.net", DBGSYM } },
	{ "ubuntu", { "https://debuginfod.ubuntu.com", DBGSYM } },
	{ "fedora", { "https://debuginfod.fedoraproject.org", DNF } },
	{ "centos", { "https://debuginfod.centos.org", DNF } },
	{ "rhel", { NULL, DNF } },
	{ "opensuse-tumbleweed", { "https://debuginfod.opensuse.org", ZYPPER } },
	{ "suse", { NULL, ZYPPER } },
	{ "sles", { NULL, ZYPPER } },
	{ "arch", { "https://debuginfod.archlinux.org", "-debug packages" } },
	{ "alpine", { NULL, "-dbg packages (musl-dbg for libc)" } },
};

static const struct distribution *find(const char *id)
{
	for (size_t i = 0; i < VP_COUNT(distributions); i++)
		if (!strcmp(distributions[i].id, id))
			return &distributions[i];
	return NULL;
}

struct vp_debug_advice vp_debug_advice_for(const struct vp_os_release *os)
{
	const struct distribution *known = find(os->id);
	if (known)
		return known->advice;
	g_auto(GStrv) relatives = g_strsplit(os->id_like, " ", -1);
	for (char **id = relatives; *id && !known; id++)
		known = find(*id);
	return (struct vp_debug_advice){ NULL, known ? known->advice.packages : "debug packages" };
}

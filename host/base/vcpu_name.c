#include "host/base/vcpu_name.h"

#include "host/base/base.h"

#include <stdlib.h>

static const struct {
	const char *before, *after;
} forms[] = {
	{ "CPU ", "/KVM" },    /* QEMU with debug-threads=on */
	{ "fc_vcpu ", "" },    /* Firecracker */
	{ "vcpu", "" },	       /* Cloud Hypervisor */
	{ "crosvm_vcpu", "" }, /* crosvm */
	{ "kvm-vcpu-", "" },   /* kvmtool */
};

bool vp_vcpu_name_parse(const char *thread_name, uint32_t *number)
{
	for (size_t i = 0; i < VP_COUNT(forms); i++) {
		if (!g_str_has_prefix(thread_name, forms[i].before))
			continue;
		const char *digits = thread_name + strlen(forms[i].before);
		size_t count = strspn(digits, "0123456789");
		if (count && count <= 4 && !strcmp(digits + count, forms[i].after)) {
			*number = (uint32_t)strtoul(digits, NULL, 10);
			return true;
		}
	}
	return false;
}

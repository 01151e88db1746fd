#include "guest-agent/kernel/cpus.h"

#include "common/io.h"
#include "guest-agent/base/sysfs.h"

#include <stdio.h>
#include <stdlib.h>

#define CPUS "/sys/devices/system/cpu"

uint32_t vp_cpu_count(void)
{
	/* The list reads like "0-3,8-11". */
	char list[4096];
	vp_read_small(list, sizeof(list), CPUS "/present");
	const char *last = list + strlen(list);
	while (last > list && last[-1] >= '0' && last[-1] <= '9')
		last--;
	return *last ? (uint32_t)strtoul(last, NULL, 10) + 1
		     : (uint32_t)sysconf(_SC_NPROCESSORS_CONF);
}

uint32_t vp_cpu_index_in_acpi_path(const char *path)
{
	const char *name = strrchr(path, '.');
	return name && name[1] == 'C' && strlen(name) == 5 &&
			       strspn(name + 2, "0123456789ABCDEF") == 3
		       ? (uint32_t)strtoul(name + 2, NULL, 16)
		       : VP_CPU_ID_UNKNOWN;
}

/* QEMU puts a vCPU's index into both its _UID and its ACPI path, but a Processor object, as on x86,
 * has no _UID. */
static uint32_t firmware_index(uint32_t cpu)
{
	char text[128];
	vp_read_small(text, sizeof(text), CPUS "/cpu%u/firmware_node/path", cpu);
	uint32_t index = vp_cpu_index_in_acpi_path(text);
	if (index == VP_CPU_ID_UNKNOWN &&
	    vp_read_small(text, sizeof(text), CPUS "/cpu%u/firmware_node/uid", cpu) && text[0] &&
	    !text[strspn(text, "0123456789")])
		index = (uint32_t)strtoul(text, NULL, 10);
	return index;
}

static uint32_t apic_id(const char *cpuinfo, uint32_t cpu)
{
	char heading[32];
	snprintf(heading, sizeof(heading), "processor\t: %u\n", cpu);
	const char *entry = strstr(cpuinfo, heading);
	const char *field = entry ? strstr(entry, "\napicid\t") : NULL;
	field = field ? strchr(field, ':') : NULL;
	return field ? (uint32_t)strtoul(field + 1, NULL, 10) : VP_CPU_ID_UNKNOWN;
}

void vp_cpus_send(struct vp_port *port)
{
	VP_AUTO_BUFFER cpuinfo = { 0 };
	VP_AUTO_BUFFER message = { 0 };
	vp_read_file("/proc/cpuinfo", 16 * (size_t)VP_FRAME_MAX, &cpuinfo);
	for (uint32_t cpu = 0, count = vp_cpu_count(); cpu < count; cpu++) {
		char path[64];
		snprintf(path, sizeof(path), CPUS "/cpu%u", cpu);
		if (!access(path, F_OK))
			vp_cpu_report_encode(
				&(struct vp_cpu_report){ cpu, firmware_index(cpu),
							 apic_id(vp_buffer_text(&cpuinfo), cpu) },
				&message);
	}
	vp_port_flush(port, VP_MSG_CPUS, &message);
}

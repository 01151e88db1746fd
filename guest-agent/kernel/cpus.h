/* The guest's CPUs, and the numbers by which the host matches each to a vCPU. */
#pragma once

#include "guest-agent/channel/port.h"

/* Returns the highest number of a present CPU, plus one. */
uint32_t vp_cpu_count(void);
/* Returns the index in an ACPI path such as \_SB_.CPUS.C00A, or VP_CPU_ID_UNKNOWN. */
uint32_t vp_cpu_index_in_acpi_path(const char *path);
/* Sends a CPUS message. */
void vp_cpus_send(struct vp_port *port);

/* The names that VMMs give their vCPU threads. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* Returns whether a VMM gives that name to a vCPU thread, and if so gives the vCPU's index. */
bool vp_vcpu_name_parse(const char *thread_name, uint32_t *number);

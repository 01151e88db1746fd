/* The names that VMMs give their vCPU threads. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

bool vp_vcpu_name_parse(const char *thread_name, uint32_t *number);

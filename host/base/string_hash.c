#include "host/base/string_hash.h"

#define PRIME INT32_MAX

static void *choose_key(void *key)
{
	*(uint64_t *)key = (uint64_t)g_random_int_range(UINT8_MAX + 1, PRIME);
	return key;
}

/* A string is a polynomial, and two of them agree for no more keys than they have bytes. */
guint vp_string_hash(gconstpointer string)
{
	static GOnce once = G_ONCE_INIT;
	static uint64_t key;
	g_once(&once, choose_key, &key);
	uint64_t hash = 0;
	for (const uint8_t *byte = string; *byte; byte++)
		hash = (hash * key + *byte) % PRIME;
	return (guint)hash;
}

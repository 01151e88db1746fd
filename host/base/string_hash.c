#include "host/base/string_hash.h"

#define PRIME INT32_MAX

static void *choose_key(void *key)
{
	*(uint64_t *)key = (uint64_t)g_random_int_range(UINT8_MAX + 1, PRIME);
	return key;
}

static uint64_t key_of_run(void)
{
	static GOnce once = G_ONCE_INIT;
	static uint64_t key;
	g_once(&once, choose_key, &key);
	return key;
}

/* A string is a polynomial, and two of them agree for no more keys than they have bytes. */
guint vp_string_hash(gconstpointer string)
{
	uint64_t key = key_of_run(), hash = 0;
	for (const uint8_t *byte = string; *byte; byte++)
		hash = (hash * key + *byte) % PRIME;
	return (guint)hash;
}

/* Three bytes are the most that are always below the prime. */
guint vp_bytes_hash(struct vp_cursor bytes)
{
	uint64_t key = key_of_run(), hash = bytes.left % PRIME;
	size_t at = 0;
	for (; at + 4 <= bytes.left; at += 3)
		hash = (hash * key + (vp_load32(bytes.at + at) & 0xffffff)) % PRIME;
	for (; at < bytes.left; at++)
		hash = (hash * key + bytes.at[at]) % PRIME;
	return (guint)hash;
}

/* The static libraries of elfutils 0.192, which Debian 13 has, call these wrappers of <search.h>
 * but do not contain them, and no other archive of that release does. Debian 12's elfutils 0.188
 * has no such wrappers, and unstable's 0.196 has them in libelf.a.
 *
 * meson.build adds this file for version 0.192 alone, and first runs elfutils_check.c against it.
 * In that version's lib/eu-search.h, a tree starts with its root. A lock follows, which only these
 * wrappers touch, and the agent uses each tree from one thread. Delete both files when Debian 13 is
 * no longer supported. */
#include <search.h>
#include <stddef.h>

typedef int (*compare_fn)(const void *, const void *);

void eu_search_tree_init(void **root);
void eu_search_tree_fini(void **root, void (*free_node)(void *));
void *eu_tsearch(const void *key, void **root, compare_fn compare);
void *eu_tfind(const void *key, void **root, compare_fn compare);
void *eu_tdelete(const void *key, void **root, compare_fn compare);

void eu_search_tree_init(void **root)
{
	*root = NULL;
}

void eu_search_tree_fini(void **root, void (*free_node)(void *))
{
	tdestroy(*root, free_node);
	*root = NULL;
}

void *eu_tsearch(const void *key, void **root, compare_fn compare)
{
	return tsearch(key, root, compare);
}

void *eu_tfind(const void *key, void **root, compare_fn compare)
{
	return tfind(key, root, compare);
}

void *eu_tdelete(const void *key, void **root, compare_fn compare)
{
	return tdelete(key, root, compare);
}

/* The static libraries of elfutils 0.192, as in Debian 13, call these wrappers of <search.h> and do
 * not hold them. The build adds this file only there. A tree starts with its root, and the lock
 * behind that is unused, since elfutils is built without thread safety. */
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

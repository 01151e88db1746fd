#include "host/resolve/stats.h"

#include "host/base/string_hash.h"

/* A recording that runs for weeks meets ever new files. */
#define MAX_FILES 1024

struct vp_stats {
	GHashTable *guests;
	uint64_t injected;
};

static guint hash_file(const void *file)
{
	return vp_string_hash(((const struct vp_file_stats *)file)->path);
}

static gboolean same_file(const void *left, const void *right)
{
	const struct vp_file_stats *a = left, *b = right;
	return !strcmp(a->path, b->path) && ((!a->build_id.len && !b->build_id.len) ||
					     vp_buildid_equal(&a->build_id, &b->build_id));
}

static void free_file(void *file)
{
	g_free(((struct vp_file_stats *)file)->path);
	g_free(file);
}

static void free_guest_stats(void *stats)
{
	g_hash_table_unref(((struct vp_guest_stats *)stats)->files);
	g_free(stats);
}

struct vp_stats *vp_stats_new(void)
{
	struct vp_stats *stats = g_new0(struct vp_stats, 1);
	stats->guests = g_hash_table_new_full(NULL, NULL, NULL, free_guest_stats);
	return stats;
}

void vp_stats_free(struct vp_stats *stats)
{
	if (stats)
		g_hash_table_unref(stats->guests);
	g_free(stats);
}

struct vp_guest_stats *vp_stats_of(struct vp_stats *stats, const struct vp_guest *guest)
{
	struct vp_guest_stats *found = g_hash_table_lookup(stats->guests, guest);
	if (!found) {
		found = g_new0(struct vp_guest_stats, 1);
		found->guest = guest;
		found->files = g_hash_table_new_full(hash_file, same_file, free_file, NULL);
		g_hash_table_insert(stats->guests, (void *)guest, found);
	}
	return found;
}

void vp_stats_add_injected(struct vp_stats *stats)
{
	stats->injected++;
}

uint64_t vp_stats_injected(const struct vp_stats *stats)
{
	return stats->injected;
}

uint64_t *vp_stats_counters(struct vp_guest_stats *stats, const struct vp_location *location)
{
	if (location->in_kernel)
		return stats->kernel;
	if (!location->is_mapped || !location->map.dso)
		return stats->user_elsewhere;
	const struct vp_dso *dso = location->map.dso;
	struct vp_file_stats wanted = { .path = dso->path, .build_id = dso->build_id };
	struct vp_file_stats *file = g_hash_table_lookup(stats->files, &wanted);
	if (!file && g_hash_table_size(stats->files) < MAX_FILES) {
		file = g_memdup2(&wanted, sizeof(wanted));
		file->path = g_strdup(dso->path);
		g_hash_table_add(stats->files, file);
	}
	return file ? file->samples : stats->user_elsewhere;
}

uint64_t vp_stats_count(const struct vp_guest_stats *stats, bool in_kernel, enum vp_outcome outcome)
{
	if (in_kernel)
		return stats->kernel[outcome];
	uint64_t count = stats->user_elsewhere[outcome];
	GHashTableIter each;
	g_hash_table_iter_init(&each, stats->files);
	for (void *file; g_hash_table_iter_next(&each, &file, NULL);)
		count += ((const struct vp_file_stats *)file)->samples[outcome];
	return count;
}

uint64_t vp_stats_total(const struct vp_guest_stats *stats, bool in_kernel, uint64_t *named)
{
	uint64_t total = 0;
	*named = 0;
	for (enum vp_outcome outcome = VP_NAMED; outcome < VP_OUTCOMES; outcome++) {
		uint64_t count = vp_stats_count(stats, in_kernel, outcome);
		total += count;
		*named += vp_outcome_is_named(outcome) ? count : 0;
	}
	return total;
}

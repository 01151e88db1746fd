#include "host/analysis/hot_code.h"

#include "host/analysis/vm_times.h"
#include "host/events/names.h"

/* On a host with 256 busy CPUs, this leaves 64 samples for each. */
#define KEPT_SAMPLES 16384
/* Code that took less than this part of one CPU explains no slowness. */
#define LEAST_USE 0.1
#define MAX_ROWS 200
#define MAX_NAME 1024

struct vp_hot_sampler {
	GArray *kept;
	uint64_t seen, random;
};

struct vp_hot_sampler *vp_hot_sampler_new(void)
{
	const struct vp_hot_sampler hot = { .kept = g_array_new(FALSE, FALSE,
								sizeof(struct vp_event)) };
	return g_memdup2(&hot, sizeof(hot));
}

void vp_hot_sampler_free(struct vp_hot_sampler *hot)
{
	if (!hot)
		return;
	g_array_unref(hot->kept);
	g_free(hot);
}

/* Returns a number below `limit`. The sequence is fixed, so a profile always gives one result. */
static uint64_t draw(struct vp_hot_sampler *hot, uint64_t limit)
{
	hot->random = hot->random * 6364136223846793005 + 1442695040888963407;
	return (uint64_t)((double)(hot->random >> 11) * 0x1p-53 * (double)limit);
}

void vp_hot_sampler_add(struct vp_hot_sampler *hot, const struct vp_event *sample)
{
	uint64_t place = hot->seen < KEPT_SAMPLES ? hot->seen : draw(hot, hot->seen + 1);
	hot->seen++;
	if (hot->kept->len < KEPT_SAMPLES)
		g_array_append_vals(hot->kept, sample, 1);
	else if (place < KEPT_SAMPLES)
		g_array_index(hot->kept, struct vp_event, place) = *sample;
}

static void free_code(void *pointer)
{
	struct vp_hot_code *code = pointer;
	g_free(code->function);
	g_free(code->file);
	g_free(code->process);
	g_free(code);
}

static int by_names(const void *left, const void *right)
{
	const struct vp_hot_code *a = left, *b = right;
	int order = g_strcmp0(a->function, b->function);
	order = order ? order : g_strcmp0(a->file, b->file);
	order = order ? order : g_strcmp0(a->process, b->process);
	return order ? order : a->in_kernel - b->in_kernel;
}

static int hottest_first(const void *left, const void *right)
{
	const struct vp_hot_code *a = *(struct vp_hot_code *const *)left,
				 *b = *(struct vp_hot_code *const *)right;
	int order = (a->share < b->share) - (a->share > b->share);
	return order ? order : by_names(a, b);
}

static char *copy_of(const char *name)
{
	return name && name[0] ? vp_printable(name, MAX_NAME) : NULL;
}

static struct vp_hot_code *name_sample(const struct vp_event *sample)
{
	struct vp_hot_code *code = g_new0(struct vp_hot_code, 1);
	const struct vp_stack_frame *leaf = vp_event_leaf(sample);
	code->function = leaf->has_function ? copy_of(leaf->name) : NULL;
	code->file = copy_of(leaf->file);
	code->in_kernel = leaf->in_kernel;
	code->process = copy_of(vp_event_comm(sample));
	return code;
}

static GPtrArray *rank(const struct vp_event *samples, size_t count)
{
	GPtrArray *rows = g_ptr_array_new_with_free_func(free_code);
	g_autoptr(GTree) known = g_tree_new(by_names);
	double whole = 0;
	for (size_t i = 0; i < count; i++)
		whole += (double)samples[i].period;
	for (size_t i = 0; whole > 0 && i < count; i++) {
		struct vp_hot_code *code = name_sample(&samples[i]);
		struct vp_hot_code *row = g_tree_lookup(known, code);
		if (row) {
			free_code(code);
		} else {
			row = code;
			g_tree_insert(known, row, row);
			g_ptr_array_add(rows, row);
		}
		row->share += (double)samples[i].period / whole;
	}
	g_ptr_array_sort(rows, hottest_first);
	g_ptr_array_set_size(rows, (int)MIN(rows->len, MAX_ROWS));
	return rows;
}

static bool is_worth_naming(const struct vp_times *times, const struct vp_vm_account *vm)
{
	double ns =
		(double)vm->use[VP_SHARE_GUEST_KERNEL].ns + (double)vm->use[VP_SHARE_GUEST_USER].ns;
	return !times->accounting->has_time || ns >= LEAST_USE * (double)times->window_ns;
}

static int by_vm(const void *a, const void *b)
{
	return vp_compare(((const struct vp_event *)a)->vm_pid,
			  ((const struct vp_event *)b)->vm_pid);
}

void vp_hot_sampler_finish(struct vp_hot_sampler *hot, struct vp_times *times)
{
	g_array_sort(hot->kept, by_vm);
	const struct vp_event *all = (void *)hot->kept->data;
	for (guint first = 0, end = 0; first < hot->kept->len; first = end) {
		while (end < hot->kept->len && all[end].vm_pid == all[first].vm_pid)
			end++;
		struct vp_vm_times *vm = vp_times_find(times, all[first].vm_pid);
		if (vm && end - first >= VP_LEAST_HOT_SAMPLES && is_worth_naming(times, vm->vm))
			vm->hot_code = rank(&all[first], end - first);
	}
}

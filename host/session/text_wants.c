#include "host/session/text_wants.h"

#include "host/model/limits.h"

/* A module's last function seems to reach over all its data, which the agent leaves out. */
#define MAX_FUNCTION_BYTES VP_CHUNK_SIZE

struct vp_text_wants {
	GHashTable *regions; /* by id, which functions of each were hit */
	GHashTable *whole_guests;
};

struct hits {
	uint64_t region_id;
	size_t count;
	bool functions[];
};

struct asking {
	const struct vp_guest *guest;
	struct vp_fetch_request request;
	uint64_t budget; /* a guest's kallsyms can claim text of any size */
	vp_request_fn send;
	void *context;
};

struct vp_text_wants *vp_text_wants_new(void)
{
	struct vp_text_wants *wants = g_new(struct vp_text_wants, 1);
	wants->regions = g_hash_table_new_full(g_int64_hash, g_int64_equal, g_free, NULL);
	wants->whole_guests = g_hash_table_new(NULL, NULL);
	return wants;
}

void vp_text_wants_free(struct vp_text_wants *wants)
{
	g_hash_table_unref(wants->regions);
	g_hash_table_unref(wants->whole_guests);
	g_free(wants);
}

void vp_text_wants_add(struct vp_text_wants *wants, const struct vp_location *l)
{
	if (!l->region || !l->symbol)
		return;
	struct hits *hits = g_hash_table_lookup(wants->regions, &l->region->id);
	if (!hits) {
		size_t count = vp_symtab_count(l->symtab);
		hits = g_malloc0(sizeof(*hits) + count * sizeof(bool));
		hits->region_id = l->region->id;
		hits->count = count;
		g_hash_table_add(wants->regions, hits);
	}
	hits->functions[l->symbol - vp_symtab_at(l->symtab, 0)] = true;
}

void vp_text_wants_add_all(struct vp_text_wants *wants, const struct vp_guest *guest)
{
	g_hash_table_add(wants->whole_guests, (void *)guest);
}

static void ask(struct asking *a, struct vp_span addresses)
{
	while (addresses.from < addresses.until && a->budget) {
		a->request.text_start = addresses.from;
		a->request.text_size = (uint32_t)MIN(
			MIN(addresses.until - addresses.from, VP_CHUNK_SIZE), a->budget);
		a->send(a->guest, &a->request, a->context);
		addresses.from += a->request.text_size;
		a->budget -= a->request.text_size;
	}
}

/* Neighbours go into one request. */
static void ask_for_region(const struct vp_text_wants *wants, const struct vp_region *region,
			   bool all, struct asking *a)
{
	const struct hits *hits = g_hash_table_lookup(wants->regions, &region->id);
	if (!region->symbols || !vp_region_is_permanent(region) || (!all && !hits))
		return;
	struct vp_span run = { 0 };
	for (size_t i = 0; i < vp_symtab_count(region->symbols); i++) {
		const struct vp_symbol *symbol = vp_symtab_at(region->symbols, i);
		if (!all && (i >= hits->count || !hits->functions[i]))
			continue;
		uint64_t start = symbol->start + region->bias;
		if (start != run.until) {
			ask(a, run);
			run.from = start;
		}
		run.until = MIN(vp_add_sat(start, MIN(symbol->size, MAX_FUNCTION_BYTES)),
				region->text_end);
	}
	ask(a, run);
}

void vp_text_wants_send(const struct vp_text_wants *wants, const struct vp_guest *guest,
			vp_request_fn send, void *context)
{
	const struct vp_guest_text *text = &vp_guest_info(guest)->text;
	const struct vp_boot *boot = vp_guest_last_boot(guest);
	if (!boot || !text->is_wanted || text->status != VP_KERNEL_TEXT_OK)
		return;
	struct asking a = { guest,
			    { .vm = text->source.vm, .connection = text->source.connection },
			    (uint64_t)VP_MAX_TEXT_MIB << 20,
			    send,
			    context };
	bool all = g_hash_table_contains(wants->whole_guests, guest) ||
		   g_hash_table_contains(wants->whole_guests, NULL);
	const struct vp_kernel *kernel = vp_boot_kernel(boot);
	if (vp_kernel_core(kernel))
		ask_for_region(wants, vp_kernel_core(kernel), all, &a);
	g_autoptr(GPtrArray) regions = vp_kernel_regions(kernel);
	VP_EACH(const struct vp_region, region, regions)
		ask_for_region(wants, region, all, &a);
}

#include "host/resolve/boot_check.h"

#define LARGEST_TEXT (32ULL << 20)
#define KASLR_STEP (2ULL << 20)
#define X86_IMAGE_START 0xffffffff80000000ULL
#define X86_UNMOVED_TEXT 0xffffffff81000000ULL
#define X86_UNMOVED_IMAGE_END 0xffffffffa0000000ULL
#define X86_IMAGE_END 0xffffffffc0000000ULL
#define MAX_SCORED 8192
/* A halt instruction stands in very few functions, so it says far more than a sample. */
#define HALT_POINTS 20

bool vp_boot_contradicts(const struct vp_boot *boot, uint64_t ip, uint64_t time)
{
	const struct vp_kernel *kernel = vp_boot_kernel(boot);
	const struct vp_region *core = vp_kernel_core(kernel);
	if (!core || core->start < X86_IMAGE_START || vp_boot_is_proven_at(boot, time))
		return false;
	/* A kernel that is built without KASLR has its modules lower. */
	uint64_t image_end =
		core->start == X86_UNMOVED_TEXT ? X86_UNMOVED_IMAGE_END : X86_IMAGE_END;
	if (ip < X86_IMAGE_START || ip >= image_end)
		return false;
	const struct vp_region *region = vp_kernel_find(kernel, ip, 0);
	if (region)
		return region == core && ip >= core->text_end && !vp_region_find_symbol(core, ip);
	return ip < (core->start & -KASLR_STEP) ||
	       ip >= vp_add_sat(core->end, vp_kernel_may_be_cut(kernel) ? LARGEST_TEXT : 0);
}

bool vp_boot_is_refuted(uint64_t contradictions, uint64_t fitting)
{
	/* A guest that runs guests of its own has a contradicting address now and then. */
	return contradictions >= 3 && contradictions * 50 > fitting;
}

static bool has_any(const char *name, const char *const *words)
{
	while (*words && !strstr(name, *words))
		words++;
	return *words;
}

/* Real samples gather at the entries of functions, and in a few functions that every workload uses.
 * With the symbols at a wrong place, they fall anywhere. */
static unsigned points_for(const struct vp_symtab *t, const struct vp_symbol *symbol, uint64_t ip,
			   bool is_halt)
{
	static const char *const halts[] = { "halt", "default_idle", "kvm_wait", NULL };
	static const char *const usual[] = {
		"safe_halt",	   "default_idle",    "_raw_spin_", "finish_task_switch",
		"do_syscall_",	   "entry_SYSCALL",   "do_softirq", "handle_softirqs",
		"clear_page",	   "copy_user_",      "rep_movs_",  "write_msr",
		"user_addr_fault", "handle_mm_fault", NULL
	};
	const char *name = vp_symtab_name(t, symbol);
	if (is_halt && has_any(name, halts))
		return HALT_POINTS;
	/* Nothing runs in the padding before a function. */
	return (ip == symbol->start && !g_str_has_prefix(name, "__pfx_")) || has_any(name, usual);
}

struct score {
	size_t inside, points;
};

/* How well the addresses would fit if the kernel had been `shift` above its symbols. */
static struct score score_at(const struct vp_region *core, const GArray *distinct, uint64_t shift)
{
	struct score score = { 0 };
	for (guint i = 0; i < distinct->len; i++) {
		const struct vp_evidence *e = &g_array_index(distinct, struct vp_evidence, i);
		uint64_t ip = e->ip - shift;
		const struct vp_symbol *symbol =
			ip < core->text_end ? vp_region_find_symbol(core, ip) : NULL;
		if (symbol) {
			score.inside++;
			score.points +=
				points_for(core->symbols, symbol, ip - core->bias, e->is_halt);
		}
	}
	return score;
}

static bool far_outweighs(struct score a, struct score b)
{
	return a.points >= 3 * b.points + 10;
}

/* The kernel of a nearby boot overlaps this one, so its samples get names. Such samples are
 * recognised because they fit much better at one of the other places at which KASLR can put a
 * kernel. */
static enum vp_fit compare_places(const struct vp_region *core, const GArray *distinct)
{
	struct score here = score_at(core, distinct, 0);
	enum vp_fit fit = VP_FIT_GOOD;
	for (uint64_t shift = -LARGEST_TEXT; shift != LARGEST_TEXT + KASLR_STEP;
	     shift += KASLR_STEP) {
		struct score there = shift ? score_at(core, distinct, shift) : (struct score){ 0 };
		if (!there.inside || there.inside < here.inside)
			continue;
		if (far_outweighs(there, here))
			return VP_FIT_FOREIGN;
		if (!far_outweighs(here, there))
			fit = VP_FIT_UNPROVEN;
	}
	return fit;
}

enum vp_fit vp_boot_check(const struct vp_boot *boot, const struct vp_evidence *evidence,
			  size_t count)
{
	const struct vp_kernel *kernel = vp_boot_kernel(boot);
	const struct vp_region *core = vp_kernel_core(kernel);
	if (!core)
		return VP_FIT_GOOD;
	g_autoptr(GHashTable) seen = g_hash_table_new(g_int64_hash, g_int64_equal);
	g_autoptr(GArray) distinct = g_array_new(FALSE, FALSE, sizeof(struct vp_evidence));
	uint64_t fitting = 0, contradictions = 0, nowhere = 0;
	for (const struct vp_evidence *e = evidence; e < evidence + count; e++) {
		if (!vp_span_has(vp_boot_info(boot)->life, e->time) ||
		    vp_boot_is_proven_at(boot, e->time) || e->ip < vp_kernel_start(kernel))
			continue;
		const struct vp_region *region = vp_kernel_find(kernel, e->ip, 0);
		bool contradicts = vp_boot_contradicts(boot, e->ip, e->time);
		contradictions += contradicts;
		fitting += region == core && !contradicts;
		nowhere += !region && !vp_kernel_is_trampoline(kernel, e->ip);
		if ((!region || region == core) && distinct->len < MAX_SCORED &&
		    (g_hash_table_add(seen, (void *)&e->ip) ||
		     (e->is_halt && !g_array_index(distinct, struct vp_evidence, 0).is_halt)))
			g_array_insert_vals(distinct, e->is_halt ? 0 : distinct->len, e, 1);
	}
	/* Other architectures put the kernel anywhere, so another boot's has no samples at all. */
	bool is_missed =
		core->start < X86_IMAGE_START && !fitting && vp_boot_is_refuted(nowhere, 0);
	if (is_missed || vp_boot_is_refuted(contradictions, fitting))
		return VP_FIT_FOREIGN;
	return compare_places(core, distinct);
}

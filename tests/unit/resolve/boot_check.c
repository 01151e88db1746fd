#include "host/resolve/boot_check.h"

#include "host/symbols/kallsyms.h"
#include "tests/unit/made_up_guest.h"

#define TEXT 0xffffffff9a000000
#define FUNCTIONS 4000
#define MIB (1 << 20)

/* About 12 MiB of functions of uneven sizes, with a halt in the first. */
static struct made_up guest_with_kernel(uint64_t text, uint64_t starts[FUNCTIONS])
{
	struct made_up m = made_up_guest(0, 0);
	g_autoptr(GRand) random = g_rand_new_with_seed(SEED);
	g_autoptr(GString) lines = g_string_new(NULL);
	for (unsigned i = 0; i < FUNCTIONS; i++, text += 16ULL * (8 + g_rand_int(random) % 380)) {
		starts[i] = text;
		g_string_append_printf(lines, "%016" PRIx64 " T %s\n", text, i ? "f" : "safe_halt");
	}
	g_string_append_printf(lines, "%016" PRIx64 " T _etext\n", text);
	g_autoptr(GArray) parts = g_array_new(FALSE, FALSE, sizeof(struct vp_kernel_part));
	VP_AUTO(vp_snapshot_freep) struct vp_snapshot *snapshot = NULL;
	assert_int_equal(vp_kallsyms_parse(lines->str, parts, &snapshot, &(struct vp_error){ "" }),
			 0);
	vp_kernel_apply(vp_boot_kernel(m.boot), snapshot, (struct vp_span){ 0, 0 });
	return m;
}

/* Judges samples at the entries of the first functions of a kernel that lay `shift` higher. */
static enum vp_fit fit_of(const struct made_up *m, const uint64_t *starts, size_t count,
			  uint64_t shift)
{
	struct vp_evidence evidence[50];
	for (size_t i = 0; i < count; i++)
		evidence[i] = (struct vp_evidence){ .ip = starts[i + 1] + shift, .time = 10 };
	return vp_boot_check(m->boot, evidence, count);
}

static void symbols_of_a_boot_at_another_base_are_refused(void **state)
{
	uint64_t starts[FUNCTIONS];
	AUTO_MADE_UP m = guest_with_kernel(TEXT, starts);
	assert_int_equal(fit_of(&m, starts, 50, 0), VP_FIT_GOOD);
	assert_int_equal(fit_of(&m, starts, 50, 4ULL * MIB), VP_FIT_FOREIGN);
	assert_int_equal(fit_of(&m, starts, 50, 100ULL * MIB), VP_FIT_FOREIGN);
	assert_int_equal(fit_of(&m, starts, 50, -100ULL * MIB), VP_FIT_FOREIGN);
}

static void a_few_samples_prove_nothing_but_one_halt_does(void **state)
{
	uint64_t starts[FUNCTIONS];
	AUTO_MADE_UP m = guest_with_kernel(TEXT, starts);
	assert_int_equal(fit_of(&m, starts, 2, 0), VP_FIT_UNPROVEN);
	struct vp_evidence halt = { .ip = TEXT + 8, .is_halt = true };
	assert_int_equal(vp_boot_check(m.boot, &halt, 1), VP_FIT_GOOD);
	halt.ip += 2ULL * MIB;
	assert_int_equal(vp_boot_check(m.boot, &halt, 1), VP_FIT_FOREIGN);
}

static void samples_cannot_refute_a_boot_that_the_guest_showed_at_their_time(void **state)
{
	uint64_t starts[FUNCTIONS];
	AUTO_MADE_UP m = guest_with_kernel(TEXT, starts);
	vp_boot_info(m.boot)->watched = (struct vp_span){ 5, 20 };
	assert_int_equal(fit_of(&m, starts, 50, 100ULL * MIB), VP_FIT_GOOD);
}

static void an_arm64_kernel_that_no_sample_hits_is_refused(void **state)
{
	uint64_t starts[FUNCTIONS];
	AUTO_MADE_UP m = guest_with_kernel(0xffffa00008000000, starts);
	assert_int_equal(fit_of(&m, starts, 50, 0), VP_FIT_GOOD);
	assert_int_equal(fit_of(&m, starts, 50, 1ULL << 40), VP_FIT_FOREIGN);
	assert_int_equal(fit_of(&m, starts, 3, 1ULL << 40), VP_FIT_FOREIGN);
	/* Every boot has its trampoline at the same place. */
	assert_int_not_equal(fit_of(&m, starts, 50, 0xfffffc0000000000 - 0xffffa00008000000),
			     VP_FIT_FOREIGN);
}

RUN_TESTS(cmocka_unit_test(symbols_of_a_boot_at_another_base_are_refused),
	  cmocka_unit_test(a_few_samples_prove_nothing_but_one_halt_does),
	  cmocka_unit_test(samples_cannot_refute_a_boot_that_the_guest_showed_at_their_time),
	  cmocka_unit_test(an_arm64_kernel_that_no_sample_hits_is_refused))

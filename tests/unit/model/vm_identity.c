#include "host/model/model.h"
#include "tests/unit/unit.h"

/* Returns the pids of the guests that a word chooses, added up. */
static uint32_t chosen_by(const struct vp_model *model, const char *word)
{
	g_autoptr(GPtrArray) best =
		vp_vm_best_matches(vp_model_guests(model), vp_guest_identity, word, VP_MATCH_ALIAS);
	uint32_t pids = 0;
	VP_EACH(const struct vp_guest, guest, best)
		pids += vp_guest_info(guest)->pid;
	return pids;
}

static void a_name_outlasts_a_restart_and_a_spelling_means_one_process(void **state)
{
	VP_AUTO(vp_model_freep) struct vp_model *model = vp_model_new();
	vp_model_add_guest(model, 1, "web");
	vp_model_add_guest(model, 20, "web");
	vp_guest_info(vp_model_add_guest(model, 300, "a/b"))->uuid = g_strdup("0a-1b");
	assert_int_equal(chosen_by(model, "web"), 21);
	assert_int_equal(chosen_by(model, "web (pid 1)"), 1);
	assert_int_equal(chosen_by(model, "web-20"), 20);
	assert_int_equal(chosen_by(model, "20"), 20);
	assert_int_equal(chosen_by(model, "a_b"), 300);
	assert_int_equal(chosen_by(model, "0A-1B"), 300);
	assert_int_equal(chosen_by(model, "we"), 0);

	/* A word that is one VM's name never chooses another. */
	vp_model_add_guest(model, 4000, "a_b");
	assert_int_equal(chosen_by(model, "a_b"), 4000);
}

RUN_TESTS(cmocka_unit_test(a_name_outlasts_a_restart_and_a_spelling_means_one_process))

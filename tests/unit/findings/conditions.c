#include "host/findings/conditions.h"

#include "tests/unit/unit.h"

#include <math.h>

/* Returns the rules of a text in one spelling, which the caller frees. */
static char *spelled(const char *text)
{
	g_autoptr(GPtrArray) rules = vp_conditions_new();
	struct vp_error err = { "" };
	vp_conditions_parse(text, rules, &err);
	assert_string_equal(err.message, "");
	GString *out = g_string_new(NULL);
	VP_EACH(const struct vp_condition, rule, rules)
		g_string_append_printf(out, "[%s|%s%s%s%g]", rule->vm ? rule->vm : "",
				       vp_counter_rows[rule->counter].name,
				       rule->is_below ? "<" : ">", rule->includes_limit ? "=" : "",
				       rule->limit);
	return g_string_free(out, FALSE);
}

static void rules_are_read_as_they_are_meant(void **state)
{
	static const char *const examples[][2] = {
		{ "steal>20%", "[|steal>20]" },
		{ " web : CPU >= 150 % ", "[web|cpu>=150]" },
		{ "*:steal=>100", "[|steal>=100]" },
		{ "asleep<=0", "[|asleep<=0]" },
		{ "a:b c:steal>0,5%", "[a:b c|steal>0.5]" },
		{ "steal>20.000%", "[|steal>20]" },
		{ "swapped_in_bytes>1.5KiB/s", "[|swapped_in_bytes>1536]" },
		{ "quota_ns<0.02ms", "[|quota_ns<20000]" },
		{ "thread_wait_ns>150%", "[|thread_wait_ns>150]" },
		{ "exits>50k", "[|exits>50000]" },
		{ "exits > 0.5M/s", "[|exits>500000]" },
		{ "exits>50,000", "[|exits>50000]" },
		{ "exits>50 000", "[|exits>50000]" },
		{ "steal>20%,db:cpu>1,", "[|steal>20][db|cpu>1]" },
		{ "exits>50,000,101:cpu>1,500", "[|exits>50000][101|cpu>1500]" },
		{ "cpu>1; host>2 or guest<3 || steal>4", "[|cpu>1][|host>2][|guest<3][|steal>4]" },
	};
	for (size_t i = 0; i < VP_COUNT(examples); i++) {
		g_autofree char *got = spelled(examples[i][0]);
		assert_string_equal(got, examples[i][1]);
	}
}

static void what_cannot_hold_or_is_unclear_is_refused(void **state)
{
	static const char *const examples[][2] = {
		{ "steal>200%", "can never hold" },
		{ "guest>100", "can never hold" },
		{ "exits<0", "can never hold" },
		{ "cpu>1,steal>=101", "'steal>=101' can never hold" },
		{ "exits>50.000", "two ways" },
		{ "exits>1.000.000/s", "two ways" },
		{ "exits>5%", "no rule" },
		{ "steal>5/s", "no rule" },
		{ "steal>-1", "no rule" },
		{ "quota_ns>5", "no rule" },
		{ "job>5", "no rule" },
		{ "run_ns>5", "no rule" },
		{ "steal=5", "no rule" },
		{ "steal>", "no rule" },
		{ "", "no rule" },
		{ "cpu>1,steal", "no rule" },
		{ "cpu>1 web:steal>2", "no rule" },
		{ "cpu>1 and web:steal>2", "no rule" },
	};
	for (size_t i = 0; i < VP_COUNT(examples); i++) {
		g_autoptr(GPtrArray) rules = vp_conditions_new();
		struct vp_error err;
		assert_int_equal(vp_conditions_parse(examples[i][0], rules, &err), -EINVAL);
		assert_non_null(strstr(err.message, examples[i][1]));
	}
}

static void a_vm_is_known_by_name_pid_uuid_or_pattern(void **state)
{
	const struct vp_vm_identity web = { .pid = 42, .name = "web[1]", .uuid = "0a-1b" };
	const struct vp_vm_identity db = { .pid = 4, .name = "db" };
	g_autoptr(GPtrArray) rules = vp_conditions_new();
	struct vp_error err;
	assert_int_equal(
		vp_conditions_parse("web[1]:cpu>1,42:cpu>1,0A-1B:cpu>1,w*:cpu>1", rules, &err), 0);
	assert_int_equal(rules->len, 4);
	VP_EACH(const struct vp_condition, rule, rules) {
		assert_true(vp_condition_is_for(rule, &web));
		assert_false(vp_condition_is_for(rule, &db));
	}
}

static void the_limit_counts_only_with_an_equals_sign(void **state)
{
	g_autoptr(GPtrArray) rules = vp_conditions_new();
	struct vp_error err;
	assert_int_equal(vp_conditions_parse("cpu>5,cpu>=5,cpu<5,cpu<=5", rules, &err), 0);
	for (guint i = 0; i < 4; i++) {
		assert_int_equal(vp_condition_holds(rules->pdata[i], 5), i % 2);
		assert_int_equal(vp_condition_holds(rules->pdata[i], 6), i < 2);
		assert_false(vp_condition_holds(rules->pdata[i], NAN));
	}
}

RUN_TESTS(cmocka_unit_test(rules_are_read_as_they_are_meant),
	  cmocka_unit_test(what_cannot_hold_or_is_unclear_is_refused),
	  cmocka_unit_test(a_vm_is_known_by_name_pid_uuid_or_pattern),
	  cmocka_unit_test(the_limit_counts_only_with_an_equals_sign))

#include "host/cli/amounts.h"

#include "tests/unit/unit.h"

#define ANY_TIME ((struct vp_span){ 0, VP_SECOND * 30 * 86400 })

struct example {
	const char *text;
	uint64_t value;
};

static void times_are_read_in_any_usual_spelling(void **state)
{
	static const struct example in_ms[] = {
		{ "90", 90000 },      { "0", 0 },	    { ".5", 500 },
		{ "0.3", 300 },	      { "0,5s", 500 },	    { "0,250", 250 },
		{ "1.500", 1500 },    { "1,500ms", 1500 },  { " 2 min ", 120000 },
		{ "5M", 300000 },     { "1h30m", 5400000 }, { "1 hour 30 minutes", 5400000 },
		{ "1m0.5s", 60500 },  { "1d", 86400000 },   { "1e3", 1000000 },
		{ "1s 500ms", 1500 }, { "1w", 604800000 },
	};
	for (size_t i = 0; i < VP_COUNT(in_ms); i++) {
		struct vp_error err;
		uint64_t ns = 1;
		assert_int_equal(vp_parse_duration("--keep", in_ms[i].text, ANY_TIME, &ns, &err),
				 0);
		assert_int_equal(ns, in_ms[i].value * VP_MS);
	}
}

static void unclear_times_are_refused(void **state)
{
	static const char *const texts[] = { "",     " ",   "soon",  "1h30", "1:30",   "30s1m",
					     "1m1m", "-1",  "nan",   "inf",  "1e999",  "0x10",
					     "31d",  "5 5", "1,2,3", "1ms1", "1.2.3s", "s" };
	for (size_t i = 0; i < VP_COUNT(texts); i++) {
		struct vp_error err;
		uint64_t ns = 7;
		assert_int_equal(vp_parse_duration("--keep", texts[i], ANY_TIME, &ns, &err),
				 -VP_EUSAGE);
		assert_non_null(strstr(err.message, "--keep takes a time"));
		assert_int_equal(ns, 7);
	}
}

static void sizes_are_binary(void **state)
{
	static const struct example sizes[] = {
		{ "512M", 512 << 20 }, { "1.5 GiB", 3 << 29 },	{ "1,5g", 3 << 29 },
		{ "2Gi", 2ULL << 30 }, { "1,024 kB", 1 << 20 }, { "2_000_000", 2000000 },
	};
	struct vp_error err;
	uint64_t bytes;
	for (size_t i = 0; i < VP_COUNT(sizes); i++) {
		assert_int_equal(vp_parse_size("--size", sizes[i].text, &bytes, &err), 0);
		assert_int_equal(bytes, sizes[i].value);
	}
	assert_int_equal(vp_parse_size("--size", "512", &bytes, &err), -VP_EUSAGE);
	assert_int_equal(vp_parse_size("--size", "1G5", &bytes, &err), -VP_EUSAGE);
	assert_int_equal(vp_parse_size("--size", "10%", &bytes, &err), -VP_EUSAGE);
}

static void frequencies_take_a_unit_and_thousands(void **state)
{
	static const struct example rates[] = {
		{ "99", 99 },	   { "99Hz", 99 },     { "99 hz", 99 },	  { "99/s", 99 },
		{ "1k", 1000 },	   { "1.1kHz", 1100 }, { "4,000", 4000 }, { "4 000 Hz", 4000 },
		{ "4'000", 4000 }, { "99.0", 99 },
	};
	for (size_t i = 0; i < VP_COUNT(rates); i++) {
		struct vp_error err;
		unsigned hz;
		assert_int_equal(vp_parse_frequency("-F", rates[i].text, 10000, &hz, &err), 0);
		assert_int_equal(hz, rates[i].value);
	}
}

static void a_count_is_whole_and_has_one_reading(void **state)
{
	struct vp_error err;
	unsigned n = 7;
	assert_int_equal(vp_parse_frequency("-F", "4.000", 10000, &n, &err), -VP_EUSAGE);
	assert_non_null(strstr(err.message, "two ways"));
	assert_int_equal(vp_parse_frequency("-F", "1MHz", 10000, &n, &err), -VP_EUSAGE);
	assert_string_equal(err.message, "-F takes from 1 to 10000 samples a second, not '1MHz'");
	assert_int_equal(vp_parse_frequency("-F", "0", 10000, &n, &err), -VP_EUSAGE);
	assert_int_equal(vp_parse_count("-n", "2.5", (struct vp_span){ 1, 9 }, &n, &err),
			 -VP_EUSAGE);
	assert_int_equal(vp_parse_count("-n", "5Hz", (struct vp_span){ 1, 9 }, &n, &err),
			 -VP_EUSAGE);
	assert_int_equal(vp_parse_count("-n", NULL, (struct vp_span){ 1, 9 }, &n, &err), 0);
	assert_int_equal(n, 7);
	assert_int_equal(vp_parse_count("-n", "010", (struct vp_span){ 1, 99 }, &n, &err), 0);
	assert_int_equal(n, 10);
}

RUN_TESTS(cmocka_unit_test(times_are_read_in_any_usual_spelling),
	  cmocka_unit_test(unclear_times_are_refused), cmocka_unit_test(sizes_are_binary),
	  cmocka_unit_test(frequencies_take_a_unit_and_thousands),
	  cmocka_unit_test(a_count_is_whole_and_has_one_reading))

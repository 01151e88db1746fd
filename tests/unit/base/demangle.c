#include "host/base/demangle.h"

#include "tests/unit/unit.h"

static void assert_demangled(const char *name, const char *expected)
{
	g_autofree char *plain = vp_demangle(name);
	assert_string_equal(plain, expected);
}

static void names_get_the_form_that_perf_shows(void **state)
{
	assert_demangled("_ZN3app5Table4findEPKc", "app::Table::find");
	assert_demangled("_Z3sumIiET_S0_.cold", "sum<int>");
	assert_demangled("_ZN4core3fmt5write17h0123456789abcdefE", "core::fmt::write");
	assert_demangled("_RNvNtCs1234_7mycrate3foo3bar", "mycrate::foo::bar");
	assert_demangled("Ljava/lang/String;hashCode()I", "java.lang.String.hashCode()");
	assert_demangled("La/B;f([[ILa/C;Z)V", "a.B.f(int[][], a.C, boolean)");
	assert_demangled("_D3app5parseFiZv", "app.parse(int)");
	assert_demangled("_ada_app__main", "app.main");
	assert_demangled("camlFoo__bar$2b$0a_123", "Foo.bar+?_123");
}

static void a_long_name_is_demangled(void **state)
{
	g_autofree char *type = g_strnfill(5000, 't');
	g_autofree char *name = g_strdup_printf("_Z1fI5000%sEvv", type);
	g_autofree char *expected = g_strdup_printf("f<%s>", type);
	assert_demangled(name, expected);
}

static void a_stub_keeps_its_ending(void **state)
{
	assert_demangled("_Znwm@plt", "operator new@plt");
	assert_demangled("memcpy@plt", "memcpy@plt");
}

static void other_names_stay_as_they_are(void **state)
{
	const char *const names[] = {
		"",	  "i",	  "main.hot",	"_Z",	    "_Zebra", "_Read",	"Lua;fn(x)",
		"La;f([", "La;f", "caml_alloc", "_DYNAMIC", "_D3",    "_ada_X", "bpf_object__open"
	};
	for (size_t i = 0; i < VP_COUNT(names); i++)
		assert_demangled(names[i], names[i]);
}

static void a_name_that_would_take_years_stays_mangled(void **state)
{
	/* Each template argument holds the one before it twice. */
	g_autoptr(GString) name = g_string_new("_Z1fI1AIiiE");
	for (const char *last = "123456789ABCDEFGHIJKLMNOPQRSTUVWXYZ"; *last; last++)
		g_string_append_printf(name, "S0_IS%c_S%c_E", *last, *last);
	g_string_append(name, "Evv");
	assert_demangled(name->str, name->str);
	assert_demangled("_Z1fI1AIiiES0_IS1_S1_EEvv",
			 "f<A<int, int>, A<A<int, int>, A<int, int> > >");
}

RUN_TESTS(cmocka_unit_test(a_long_name_is_demangled),
	  cmocka_unit_test(names_get_the_form_that_perf_shows),
	  cmocka_unit_test(a_stub_keeps_its_ending), cmocka_unit_test(other_names_stay_as_they_are),
	  cmocka_unit_test(a_name_that_would_take_years_stays_mangled))

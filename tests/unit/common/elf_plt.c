#include "tests/unit/common/elf_fixture.h"

/* It calls one function lazily, one whose address it also takes, and an indirect one. */
static const char library[] =
	"int lazy(void), taken(void); void *address(void) { return taken; }\n"
	"static int real(void) { return 1; } static void *pick(void) { return real; }\n"
	"__attribute__((ifunc(\"pick\"), visibility(\"hidden\"))) int indirect(void);\n"
	"int call_lazy(void) { return lazy() + 1; } int call_taken(void) { return taken() + 1; }\n"
	"int call_indirect(void) { return indirect() + 1; }\n";

static const char *name_at(const struct vp_symtab *t, uint64_t address)
{
	const struct vp_symbol *symbol = vp_symtab_find(t, address);
	return symbol ? vp_symtab_name(t, symbol) : "nothing";
}

/* The judge is where the call in each function goes, as objdump decodes it. */
static struct vp_symtab *check_stubs(const char *prefix, const char *options)
{
	g_autofree char *compiler = g_strconcat(prefix, "gcc", NULL);
	g_autofree char *installed = g_find_program_in_path(compiler);
	if (!installed)
		skip();
	assert_true(
		g_file_set_contents_full("a.c", library, -1, G_FILE_SET_CONTENTS_NONE, 0600, NULL));
	g_autofree char *script = g_strdup_printf(
		"%s -O1 -shared -fPIC -nostdlib %s a.c -o a; for f in lazy taken indirect; do "
		"%sobjdump --disassemble=call_$f --no-show-raw-insn a | "
		"awk '$2 ~ /^(call|bl)$/ { target = $3 } END { print target }'; done >targets",
		compiler, options, prefix);
	shell(script);
	g_autofree char *targets = NULL;
	assert_true(g_file_get_contents("targets", &targets, NULL, NULL));
	struct vp_symtab *t = read_file("a");
	const char *const names[] = { "lazy@plt", "taken@plt", "indirect@plt" };
	char *at = targets;
	for (size_t i = 0; i < VP_COUNT(names); i++) {
		uint64_t target = strtoull(at, &at, 16);
		assert_string_equal(name_at(t, target), names[i]);
		assert_string_equal(name_at(t, target + 7), names[i]);
		assert_int_equal(vp_symtab_find(t, target)->start, target);
	}
	return t;
}

static size_t count_named(const struct vp_symtab *t, const char *name)
{
	size_t count = 0;
	for (size_t i = 0; i < vp_symtab_count(t); i++)
		count += !strcmp(vp_symtab_name(t, vp_symtab_at(t, i)), name);
	return count;
}

static void x86_stubs_are_named(void **state)
{
	const char *const options[] = { "-m64", "-m32", "-m64 -Wl,-z,now" };
	for (size_t i = 0; i < VP_COUNT(options); i++) {
		g_autofree char *all = g_strconcat("-fcf-protection=none ", options[i], NULL);
		SYMTAB t = check_stubs("x86_64-linux-gnu-", all);
		assert_int_equal(count_named(t, "lazy@plt"), 1);
	}
}

static void both_halves_of_a_stub_with_ibt_are_named(void **state)
{
	const char *const options[] = { "-m64 -Wl,-z,ibtplt", "-m32 -Wl,-z,ibtplt" };
	for (size_t i = 0; i < VP_COUNT(options); i++) {
		SYMTAB t = check_stubs("x86_64-linux-gnu-", options[i]);
		assert_int_equal(count_named(t, "lazy@plt"), 2);
	}
}

static void arm64_stubs_are_named(void **state)
{
	vp_symtab_free(check_stubs("aarch64-linux-gnu-", ""));
	vp_symtab_free(
		check_stubs("aarch64-linux-gnu-", "-mbranch-protection=standard -Wl,-z,pac-plt"));
}

static void the_stub_of_an_unnamed_resolver_has_a_generated_name(void **state)
{
	SYMTAB whole = check_stubs("x86_64-linux-gnu-", "-fcf-protection=none");
	shell("x86_64-linux-gnu-strip a");
	SYMTAB t = read_file("a");
	assert_int_equal(count_named(t, "lazy@plt") + count_named(t, "taken@plt"), 2);
	for (size_t i = 0; i < vp_symtab_count(whole); i++) {
		const struct vp_symbol *stub = vp_symtab_at(whole, i);
		if (!strcmp(vp_symtab_name(whole, stub), "indirect@plt"))
			assert_true(vp_symtab_find(t, stub->start)->generated);
	}
}

RUN_TESTS(cmocka_unit_test_setup_teardown(x86_stubs_are_named, enter_scratch, leave_scratch),
	  cmocka_unit_test_setup_teardown(both_halves_of_a_stub_with_ibt_are_named, enter_scratch,
					  leave_scratch),
	  cmocka_unit_test_setup_teardown(arm64_stubs_are_named, enter_scratch, leave_scratch),
	  cmocka_unit_test_setup_teardown(the_stub_of_an_unnamed_resolver_has_a_generated_name,
					  enter_scratch, leave_scratch))

#include "tests/unit/common/elf_fixture.h"

#define SOURCE GLOBAL(shown) SIZED(shown, 16) SIZED(one, 16) SIZED(two, 16)
#define SPLIT "objcopy --only-keep-debug a a.debug; "
#define LINK "--add-gnu-debuglink=a.debug "
#define FULL "1000+10 shown, 1010+10 one, 1020+10 two"
#define STRIPPED "1000+10 shown, 1010+10 fun_1010, 1020+10 fun_1020"

static void a_partial_symtab_does_not_hide_the_debug_file(void **state)
{
	link_library(SOURCE, "",
		     SPLIT "objcopy -S -K shown " LINK "a b; objcopy -S -K one " LINK "a c;"
			   "objcopy -S -K one -R .eh_frame -R .eh_frame_hdr " LINK
			   "a d 2>/dev/null");
	for (const char *name = "b\0c\0d\0"; *name; name += 2)
		assert_file(name, false, FULL);
}

static void a_debug_file_is_found_by_build_id(void **state)
{
	link_library(
		SOURCE, "--build-id=0x12345678",
		SPLIT
		"strip a; d=usr/lib/debug/.build-id/12; mkdir -p $d; mv a.debug $d/345678.debug");
	assert_file("a", false, FULL);
}

static void a_link_with_the_programs_own_name_leads_past_it(void **state)
{
	link_library(SOURCE, "",
		     "mkdir .debug; objcopy --only-keep-debug a .debug/a; objcopy -S -K one "
		     "--add-gnu-debuglink=.debug/a a");
	assert_file("a", false, FULL);
}

static void assert_problem(const char *script, const char *reason)
{
	shell(script);
	SYMTAB t = read_file("a");
	assert_table(t, STRIPPED);
	assert_true(t->partial);
	g_autofree char *expected =
		g_strconcat("the debug file /a.debug cannot be used: ", reason, NULL);
	assert_string_equal(t->debug_problem, expected);
}

static void a_debug_file_that_cannot_be_used_is_named(void **state)
{
	link_library(SOURCE, "--build-id=none", SPLIT "objcopy -S " LINK "a");
	assert_file("a", false, FULL);
	assert_problem("echo >>a.debug", "it is damaged, or belongs to another build");
	assert_problem("echo text >a.debug", "it is not an ELF file");
	assert_problem("truncate -s 5G a.debug", "it is larger than 4 GiB");
	assert_problem("rm a.debug; mkfifo a.debug", "it is not a regular file");
	shell("rm a.debug");
	SYMTAB t = read_file("a");
	assert_null(t->debug_problem);
	link_library(SOURCE, "", SPLIT "objcopy -S " LINK "a");
	assert_problem("cp a a.debug", "it is damaged, or has no symbols");
}

static void a_debug_file_without_permission_is_named(void **state)
{
	link_library(SOURCE, "", SPLIT "objcopy -S " LINK "a; chmod 755 . a; chmod 0 a.debug");
	const uid_t user = geteuid(), nobody = 65534;
	assert_int_equal(seteuid(user ? user : nobody), 0);
	SYMTAB t = read_file("a");
	assert_int_equal(seteuid(user), 0);
	assert_string_equal(t->debug_problem,
			    "the debug file /a.debug cannot be used: Permission denied");
}

static void a_debug_file_added_later_replaces_generated_names(void **state)
{
	link_library(SOURCE ".type sizeless,%function; sizeless: " FRAME(16) SIZED(lost, 16), "",
		     "strip -N lost a;" SPLIT "strip a; ld -shared --build-id a.o -o other");
	SYMTAB sent = read_file("a");
	VP_AUTO_BUFFER wire = { 0 };
	vp_symtab_encode(sent, VP_SYMTAB_MAX_BYTES, &wire);
	SYMTAB t = NULL;
	assert_int_equal(vp_symtab_decode(vp_buffer_cursor(&wire), &t, &(struct vp_error){ "" }),
			 0);
	assert_true(t->partial);
	VP_AUTO(vp_closep) int other = open("other", O_RDONLY | O_CLOEXEC);
	assert_non_null(strstr(vp_elf_add_debug_file(t, other), "another build"));
	VP_AUTO(vp_closep) int fd = open("a.debug", O_RDONLY | O_CLOEXEC);
	assert_null(vp_elf_add_debug_file(t, fd));
	assert_table(t, FULL ", 1030+10 sizeless, 1040+10 fun_1040");
	assert_false(t->partial);
	assert_null(t->debug_problem);
}

static void mini_debug_info_adds_to_the_dynamic_symbols(void **state)
{
	link_library(SOURCE, "",
		     SPLIT "strip -N shown a.debug; xz -0 a.debug; objcopy -S --add-section "
			   ".gnu_debugdata=a.debug.xz a");
	assert_file("a", true, FULL);
}

RUN_TESTS(cmocka_unit_test_setup_teardown(a_partial_symtab_does_not_hide_the_debug_file,
					  enter_scratch, leave_scratch),
	  cmocka_unit_test_setup_teardown(a_debug_file_is_found_by_build_id, enter_scratch,
					  leave_scratch),
	  cmocka_unit_test_setup_teardown(a_link_with_the_programs_own_name_leads_past_it,
					  enter_scratch, leave_scratch),
	  cmocka_unit_test_setup_teardown(a_debug_file_that_cannot_be_used_is_named, enter_scratch,
					  leave_scratch),
	  cmocka_unit_test_setup_teardown(a_debug_file_without_permission_is_named, enter_scratch,
					  leave_scratch),
	  cmocka_unit_test_setup_teardown(a_debug_file_added_later_replaces_generated_names,
					  enter_scratch, leave_scratch),
	  cmocka_unit_test_setup_teardown(mini_debug_info_adds_to_the_dynamic_symbols,
					  enter_scratch, leave_scratch))

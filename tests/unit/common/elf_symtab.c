#include "tests/unit/common/elf_fixture.h"

#define SIZELESS(name) GLOBAL(name) ".type " #name ",%function; " #name ":\n"

static void a_sizeless_symbol_does_not_cover_a_discarded_function(void **state)
{
	const char *source = ".file \"a.c\"\n" SIZELESS(helper) ".skip 16\n" SIZED(hidden, 32)
		SIZELESS(framed) FRAME(16) ".type bare,%function; bare: .skip 16; .size bare,16\n";
	link_library(source, "",
		     "strip -x a -o b; strip -N hidden a -o c; strip a -o d; ld -shared -x "
		     "-Ttext=0x1000 a.o -o e");
	assert_file("a", false, "1000+10 helper, 1010+20 hidden, 1030+10 framed, 1040+10 bare");
	assert_file("c", true, "1010+20 fun_1010, 1030+10 framed, 1040+10 bare");
	for (const char *name = "b\0d\0e\0"; *name; name += 2)
		assert_file(name, true, "1010+20 fun_1010, 1030+10 framed");
}

static void hidden_symbols_do_not_pass_for_the_local_ones(void **state)
{
	link_library(SIZELESS(helper) ".skip 16; lost: .skip 16\n" GLOBAL(
			     inner) ".hidden inner\n" SIZED(inner, 16),
		     "-x", "");
	SYMTAB t = read_file("a");
	assert_null(vp_symtab_find(t, 0x1010));
	assert_true(t->partial);
}

static void a_label_ends_with_its_function(void **state)
{
	link_library(".type outer,%function; outer: .skip 8; inside: .skip 8; .size outer,16; "
		     ".skip 16\n" SIZED(next, 16),
		     "", "");
	assert_file("a", false, "1000+8 outer, 1008+8 inside, 1020+10 next");
}

static void a_label_that_marks_an_end_does_not_name_the_next_function(void **state)
{
	link_library(SIZED(first, 16) GLOBAL(first_end) "first_end:\n" SIZED(lost, 16), "",
		     "strip -N lost a -o b; strip -x a -o c");
	assert_file("a", false, "1000+10 first, 1010+10 lost");
	assert_file("b", true, "1000+10 first, 1010+10 fun_1010");
	assert_file("c", true, "1000+10 fun_1000, 1010+10 fun_1010");
}

static void a_function_goes_on_after_one_inside_it(void **state)
{
	link_library(".type outer,%function; outer: .skip 16\n" SIZED(
			     inner, 16) ".skip 16; .size outer,48\n",
		     "", "");
	assert_file("a", false, "1000+10 outer, 1010+10 inner, 1020+10 outer");
}

static void a_symbol_that_was_moved_to_a_stub_covers_only_that(void **state)
{
	link_library(SIZED(first, 16), "",
		     "head -c 64 /dev/zero >stubs;"
		     "objcopy --add-section .iplt=stubs --set-section-flags .iplt=code a");
	shell("objcopy --add-symbol moved=.iplt:16,function a");
	SYMTAB t = read_file("a");
	assert_table(t, "10+10 moved, 1000+10 first");
}

static void the_public_name_of_a_function_is_preferred(void **state)
{
	link_library(GLOBAL(shown) GLOBAL(__shown)
			     SIZED(local, 16) "shown = local; __shown = local\n",
		     "", "");
	assert_file("a", false, "1000+10 shown");
}

static void a_weak_alias_wins_only_over_an_internal_name(void **state)
{
	link_library(
		GLOBAL(strong) SIZED(strong, 16) ".weak a, zz; a = strong; zz = strong\n" SIZED(
			own, 16) ".weak b; b = own\n" GLOBAL(__tan)
			SIZED(__tan, 16) ".weak tanf64, tan, tanf32x\n"
					 "tanf64 = __tan; tan = __tan; tanf32x = __tan\n" SIZED(
						 shared.localalias,
						 16) ".weak shared; shared = shared.localalias\n",
		"", "");
	SYMTAB t = read_file("a");
	assert_table(t, "1000+10 strong, 1010+10 own, 1020+10 tan, 1030+10 shared");
}

static void a_thumb_function_starts_at_its_even_address(void **state)
{
	/* The linker makes the odd address, and 40 in e_machine makes the file Arm's. */
	link_library(".skip 1; .type thumb,%function; thumb: .skip 15; .size thumb,16\n", "",
		     "printf '\\050\\0' | dd of=a bs=1 seek=18 conv=notrunc status=none");
	SYMTAB t = read_file("a");
	assert_table(t, "1000+10 thumb");
}

static void a_kernels_labels_reach_to_the_next_symbol(void **state)
{
	link_library(GLOBAL(_text) "_text: .skip 16\n" SIZELESS(entry) ".skip 16\n", "",
		     "ld -e _text -Ttext=0xffffffff81000000 a.o -o vmlinux");
	assert_file("vmlinux", false, "ffffffff81000000+10 _text, ffffffff81000010+10 entry");
	VP_AUTO(vp_closep) int fd = open("vmlinux", O_RDONLY | O_CLOEXEC);
	assert_int_equal(vp_elf_address_of(fd, "entry"), 0xffffffff81000010);
	assert_int_equal(vp_elf_address_of(fd, "absent"), 0);
}

static void a_file_without_section_headers_keeps_its_functions(void **state)
{
	/* These are e_shoff, and e_shnum with e_shstrndx. */
	const char *drop_headers =
		"dd if=/dev/zero of=a bs=1 seek=40 count=8 conv=notrunc status=none;"
		"dd if=/dev/zero of=a bs=1 seek=60 count=4 conv=notrunc status=none";
	const char *const styles[] = { "--hash-style=gnu", "--hash-style=sysv" };
	for (size_t i = 0; i < VP_COUNT(styles); i++) {
		link_library(GLOBAL(one) GLOBAL(two) SIZED(one, 16) SIZED(lost, 16) SIZED(two, 16),
			     styles[i], drop_headers);
		assert_file("a", true, "1000+10 one, 1010+10 fun_1010, 1020+10 two");
	}
}

static void what_is_not_elf_is_refused(void **state)
{
	shell("echo text >a");
	VP_AUTO(vp_closep) int fd = open("a", O_RDONLY | O_CLOEXEC);
	struct vp_symtab *t = NULL;
	struct vp_error err;
	assert_int_equal(vp_elf_read_symbols(fd, NULL, &t, &err), -ENOEXEC);
	assert_string_equal(err.message, "not an ELF file");
}

RUN_TESTS(cmocka_unit_test_setup_teardown(a_weak_alias_wins_only_over_an_internal_name,
					  enter_scratch, leave_scratch),
	  cmocka_unit_test_setup_teardown(a_thumb_function_starts_at_its_even_address,
					  enter_scratch, leave_scratch),
	  cmocka_unit_test_setup_teardown(a_sizeless_symbol_does_not_cover_a_discarded_function,
					  enter_scratch, leave_scratch),
	  cmocka_unit_test_setup_teardown(hidden_symbols_do_not_pass_for_the_local_ones,
					  enter_scratch, leave_scratch),
	  cmocka_unit_test_setup_teardown(a_label_ends_with_its_function, enter_scratch,
					  leave_scratch),
	  cmocka_unit_test_setup_teardown(a_label_that_marks_an_end_does_not_name_the_next_function,
					  enter_scratch, leave_scratch),
	  cmocka_unit_test_setup_teardown(a_function_goes_on_after_one_inside_it, enter_scratch,
					  leave_scratch),
	  cmocka_unit_test_setup_teardown(a_symbol_that_was_moved_to_a_stub_covers_only_that,
					  enter_scratch, leave_scratch),
	  cmocka_unit_test_setup_teardown(the_public_name_of_a_function_is_preferred, enter_scratch,
					  leave_scratch),
	  cmocka_unit_test_setup_teardown(a_kernels_labels_reach_to_the_next_symbol, enter_scratch,
					  leave_scratch),
	  cmocka_unit_test_setup_teardown(a_file_without_section_headers_keeps_its_functions,
					  enter_scratch, leave_scratch),
	  cmocka_unit_test_setup_teardown(what_is_not_elf_is_refused, enter_scratch, leave_scratch))

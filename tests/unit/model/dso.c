#include "tests/unit/made_up_agent.h"

/* All files have one build-id. With a function, the agent has served the file. */
static const struct vp_dso *add(struct host *h, enum vp_file_kind kind, const char *path,
				const char *function)
{
	uint32_t file = send_file(&h->web, kind, path, 1);
	if (function)
		send_symbols(&h->web, file, function, 1);
	return vp_dsos_numbered(vp_boot_dsos(vp_guest_last_boot(guest_of(h, &h->web))), file);
}

static const char *function_of(const struct vp_dso *dso)
{
	const struct vp_symbols *symbols = vp_dso_provider(dso)->symbols;
	return symbols ? vp_symtab_name(symbols->table, vp_symtab_at(symbols->table, 0)) : "";
}

static void only_a_file_that_cannot_be_had_borrows_and_only_from_its_namesake(void **state)
{
	AUTO_HOST h = made_up_host(1, VP_RAW_TIMEBASE);
	send_boot(&h.web, "one", 1, 0, CORE);
	add(&h, VP_FILE_ELF, "/lib/libone.so", "one");
	const struct vp_dso *unasked = add(&h, VP_FILE_ELF, "/jail/libone.so", NULL);
	assert_string_equal(function_of(unasked), "");
	assert_ptr_equal(vp_dso_to_fetch(unasked), unasked);
	assert_string_equal(function_of(add(&h, VP_FILE_GONE, "/tmp/libone.so", NULL)), "one");
	assert_string_equal(function_of(add(&h, VP_FILE_GONE, "/lib/libtwo.so", NULL)), "");
	vp_decoder_end(h.decoder);
	assert_string_equal(function_of(unasked), "one");
}

static void copies_that_disagree_keep_their_own_names_and_lend_none(void **state)
{
	AUTO_HOST h = made_up_host(1, VP_RAW_TIMEBASE);
	send_boot(&h.web, "one", 1, 0, CORE);
	const struct vp_dso *planted = add(&h, VP_FILE_ELF, "/tmp/libc.so", "planted");
	assert_string_equal(function_of(add(&h, VP_FILE_ELF, "/lib/libc.so", "real")), "real");
	assert_string_equal(function_of(planted), "planted");
	assert_string_equal(function_of(add(&h, VP_FILE_GONE, "/jail/libc.so", NULL)), "");
}

static void the_symbols_of_many_containers_count_once_towards_the_limit(void **state)
{
	AUTO_HOST h = made_up_host(1, VP_RAW_TIMEBASE);
	send_boot(&h.web, "one", 1, 0, CORE);
	uint64_t of_kernel = vp_guest_symbol_bytes(guest_of(&h, &h.web));
	add(&h, VP_FILE_ELF, "/lib/libc.so", "f");
	uint64_t with_one = vp_guest_symbol_bytes(guest_of(&h, &h.web));
	assert_true(with_one > of_kernel);
	add(&h, VP_FILE_ELF, "/lib/libc.so", "f");
	assert_int_equal(vp_guest_symbol_bytes(guest_of(&h, &h.web)), with_one);
	send_heartbeat(&h.web, 100, 0);
	for (uint32_t file = 1; file <= 2; file++)
		SEND(&h.web, VP_MSG_RELEASED, vp_released_encode, file);
	send_heartbeat(&h.web, 200, 0);
	vp_decoder_catch_up(h.decoder, 0);
	vp_model_prune(h.model, 150);
	assert_int_equal(vp_guest_symbol_bytes(guest_of(&h, &h.web)), of_kernel);
}

RUN_TESTS(cmocka_unit_test(only_a_file_that_cannot_be_had_borrows_and_only_from_its_namesake),
	  cmocka_unit_test(copies_that_disagree_keep_their_own_names_and_lend_none),
	  cmocka_unit_test(the_symbols_of_many_containers_count_once_towards_the_limit))

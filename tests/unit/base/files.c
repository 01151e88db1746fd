#include "host/base/files.h"

#include "tests/unit/unit.h"

#include <sys/stat.h>

/* The third piece is empty, which is no end. */
static bool piece_at(void *path, size_t index, struct vp_cursor *piece)
{
	static const char *const pieces[] = { "one ", "two ", "", "three" };
	g_autofree char *meanwhile = NULL;
	assert_true(g_file_get_contents(path, &meanwhile, NULL, NULL));
	assert_string_equal(meanwhile, "before");
	if (index == VP_COUNT(pieces))
		return false;
	*piece = vp_cursor_over(pieces[index], strlen(pieces[index]));
	return true;
}

static void a_file_in_pieces_appears_whole_and_private(void **state)
{
	g_autofree char *directory = g_dir_make_tmp(NULL, NULL);
	g_autofree char *path = g_build_filename(directory, "new/file", NULL);
	g_autofree char *content = NULL;
	struct vp_error err;
	struct stat st;
	assert_int_equal(vp_save_file(path, "before", 6, &err), 0);
	assert_int_equal(vp_save_pieces(path, piece_at, path, &err), 0);
	assert_true(g_file_get_contents(path, &content, NULL, NULL));
	assert_string_equal(content, "one two three");
	assert_int_equal(stat(path, &st), 0);
	assert_int_equal(st.st_mode & 0777, 0600);
	vp_remove_tree(directory);
}

RUN_TESTS(cmocka_unit_test(a_file_in_pieces_appears_whole_and_private))

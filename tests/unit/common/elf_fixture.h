/* ELF files for tests, made by the real toolchain in a directory of their own. */
#pragma once

#include "common/elf_symbols.h"
#include "tests/unit/unit.h"

#include <fcntl.h>
#include <stdlib.h>

#define SYMTAB VP_AUTO(vp_symtab_freep) struct vp_symtab *
/* A function of `size` bytes with an FDE. The linker is free to drop its symbol. */
#define FRAME(size) ".cfi_startproc; .skip " #size "; .cfi_endproc\n"
#define SIZED(name, size) \
	".type " #name ",%function; " #name ": " FRAME(size) ".size " #name ",.-" #name "\n"
#define GLOBAL(name) ".globl " #name "\n"

static inline void shell(const char *script)
{
	const char *argv[] = { "sh", "-ec", script, NULL };
	int status = -1;
	g_spawn_sync(NULL, (char **)argv, NULL, G_SPAWN_SEARCH_PATH, NULL, NULL, NULL, NULL,
		     &status, NULL);
	assert_int_equal(status, 0);
}

static inline int enter_scratch(void **state)
{
	*state = g_dir_make_tmp("elf-XXXXXX", NULL);
	return *state ? chdir(*state) : -1;
}

static inline int leave_scratch(void **state)
{
	g_autofree char *directory = *state;
	g_autofree char *quoted = g_shell_quote(directory);
	g_autofree char *command = g_strconcat("rm -r ", quoted, NULL);
	int moved = chdir("/");
	shell(command);
	return moved;
}

/* Assembles `source` into the library "a", whose .text is at 0x1000, and then runs `script`. */
static inline void link_library(const char *source, const char *options, const char *script)
{
	assert_true(
		g_file_set_contents_full("a.s", source, -1, G_FILE_SET_CONTENTS_NONE, 0600, NULL));
	g_autofree char *all = g_strdup_printf(
		"as a.s -o a.o; ld -shared --eh-frame-hdr --build-id -Ttext=0x1000 %s a.o -o a; %s",
		options, script);
	shell(all);
}

/* Reads a file of the scratch directory, which is also the root for its debug files. */
static inline struct vp_symtab *read_file(const char *name)
{
	VP_AUTO(vp_closep) int fd = open(name, O_RDONLY | O_CLOEXEC);
	VP_AUTO(vp_closep) int root = open(".", O_PATH | O_CLOEXEC);
	g_autofree char *path = g_strconcat("/", name, NULL);
	struct vp_symtab *t = NULL;
	struct vp_error err;
	assert_int_equal(vp_elf_read_symbols(fd,
					     &(struct vp_debug_search){ path, { root, -1 }, NULL },
					     &t, &err),
			 0);
	return t;
}

/* Compares a whole table with a list of "START+SIZE NAME", in hexadecimal. */
static inline void assert_table(const struct vp_symtab *t, const char *expected)
{
	g_autoptr(GString) text = g_string_new("");
	for (size_t i = 0; i < vp_symtab_count(t); i++) {
		const struct vp_symbol *s = vp_symtab_at(t, i);
		g_string_append_printf(text, "%s%" G_GINT64_MODIFIER "x+%x %s", i ? ", " : "",
				       s->start, s->size, vp_symtab_name(t, s));
		assert_ptr_equal(vp_symtab_find(t, s->start + s->size - 1), s);
	}
	assert_string_equal(text->str, expected);
}

static inline void assert_file(const char *name, bool partial, const char *expected)
{
	SYMTAB t = read_file(name);
	assert_table(t, expected);
	assert_int_equal(t->partial, partial);
}

#include "guest-agent/files/fetch.h"

#include "guest-agent/base/sysfs.h"
#include "tests/unit/guest-agent/fixture.h"

#include <elf.h>
#include <grp.h>
#include <linux/futex.h>
#include <sys/syscall.h>

#define TICK (500 * VP_MS)
#define OTHER_FD 200

/* These functions stand in for the real ones, to give the faults that a healthy machine has not. */
static enum {
	NO_FAULT,
	KEEPS_GROUPS,
	PARSING_BLOCKS,
	COPYING_BLOCKS,
} fault;
static uint64_t skipped_time;
static volatile pid_t *sleeper; /* shared with the child that blocks */

uint64_t vp_clock_ns(clockid_t clock)
{
	struct timespec now;
	clock_gettime(clock, &now);
	return (uint64_t)now.tv_sec * VP_SECOND + (uint64_t)now.tv_nsec + skipped_time;
}

/* The child's filter refuses pause() and getpid(), so it gets its pid while it still can. */
static pid_t own_pid;

static void block(void)
{
	*sleeper = own_pid;
	syscall(SYS_futex, &(int){ 0 }, FUTEX_WAIT_PRIVATE, 0, NULL);
}

int setgroups(size_t n, const gid_t *groups)
{
	own_pid = getpid();
	if (fcntl(OTHER_FD, F_GETFD) >= 0)
		_exit(1);
	if (fault == PARSING_BLOCKS)
		block();
	if (fault != KEEPS_GROUPS)
		return (int)syscall(SYS_setgroups, n, groups);
	syscall(SYS_setgroups, 1, &(gid_t){ 0 });
	errno = EPERM;
	return -1;
}

int vp_pread_all(int fd, void *data, size_t len, uint64_t offset)
{
	if (fault == COPYING_BLOCKS && len == 1 << 16 && offset)
		block();
	return pread(fd, data, len, (off_t)offset) == (ssize_t)len ? 0 : -ENODATA;
}

static struct vp_fetch_server *fetcher_of(struct fixture *f)
{
	if (geteuid())
		skip();
	fault = NO_FAULT;
	skipped_time = 0;
	sleeper = mmap(NULL, sizeof(*sleeper), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS,
		       -1, 0);
	return vp_fetch_server_new(&f->port, f->files);
}

/* Steps as the agent's loop does. Once a child blocks, its time passes quickly. */
static struct vp_fetched fetch(struct fixture *f, struct vp_fetch_server *fetcher,
			       struct vp_fetch request)
{
	vp_fetch_server_add(fetcher, &request);
	struct pollfd parser = { .events = POLLIN };
	for (uint64_t due; (due = vp_fetch_server_next_step(fetcher, &parser.fd)) != UINT64_MAX;) {
		if (due && !poll(&parser, 1, 2) && *sleeper)
			skipped_time += TICK;
		vp_fetch_server_step(fetcher);
	}
	VP_AUTO_BUFFER answers = sent(f, VP_MSG_FETCHED);
	struct vp_fetched last = { 0 };
	for (struct vp_cursor c = vp_buffer_cursor(&answers); c.left;)
		vp_fetched_decode(&c, &last);
	assert_int_equal(last.file, request.file);
	return last;
}

static struct vp_fetch request_for(struct fixture *f, const char *name)
{
	return (struct vp_fetch){ .file = identify(f, ran(name))->number };
}

static size_t bytes_sent(struct fixture *f, uint16_t type)
{
	VP_AUTO_BUFFER all = sent(f, type);
	return all.len;
}

static struct vp_symtab *table_sent(struct fixture *f)
{
	VP_AUTO_BUFFER bytes = sent(f, VP_MSG_SYMBOLS);
	struct vp_symtab *t = NULL;
	assert_int_equal(vp_symtab_decode(vp_buffer_cursor(&bytes), &t, &(struct vp_error){ "" }),
			 0);
	return t;
}

static void a_deleted_file_is_served_by_a_child_without_the_agents_descriptors(void **state)
{
	struct fixture *f = *state;
	struct vp_fetch_server *fetcher = fetcher_of(f);
	VP_AUTO(vp_closep) int other = dup2(f->port.fd, OTHER_FD);
	assert_int_equal(other, OTHER_FD);
	link_library(SIZED(work, 16), "", "");
	struct vp_fetch request = request_for(f, "a");
	VP_AUTO_BUFFER original = { 0 };
	vp_read_file("a", SIZE_MAX, &original);
	unlink("a");
	request.whole = true;
	assert_true(fetch(f, fetcher, request).whole);
	SYMTAB t = table_sent(f);
	assert_table(t, "1000+10 work");
	VP_AUTO_BUFFER copy = sent(f, VP_MSG_BINARY);
	assert_int_equal(copy.len, original.len);
	assert_memory_equal(copy.data, original.data, copy.len);
	assert_true(vp_files_get(f->files, request.file)->served);
	assert_int_equal(notices(f, ""), 0);
	vp_fetch_server_free(fetcher);
}

static void a_table_that_the_host_holds_is_only_confirmed(void **state)
{
	struct fixture *f = *state;
	struct vp_fetch_server *fetcher = fetcher_of(f);
	link_library(SIZED(work, 16), "", "");
	struct vp_fetch request = request_for(f, "a");
	request.has_digest = true;
	assert_int_equal(fetch(f, fetcher, request).flags, 0);
	VP_AUTO_BUFFER table = sent(f, VP_MSG_SYMBOLS);
	request.digest = vp_digest_of(table.data, table.len);
	assert_int_equal(fetch(f, fetcher, request).flags, VP_FETCHED_SAME);
	assert_int_equal(bytes_sent(f, VP_MSG_SYMBOLS), table.len);
	vp_fetch_server_free(fetcher);
}

static void a_file_that_was_written_over_or_never_sent_gives_nothing(void **state)
{
	struct fixture *f = *state;
	struct vp_fetch_server *fetcher = fetcher_of(f);
	link_library(SIZED(one, 16), "--build-id=none",
		     "objcopy --redefine-sym one=two a b; objcopy a; cp a c");
	struct vp_fetch request = request_for(f, "a");
	shell("touch -r a c; cat b >a; touch -r c a");
	fetch(f, fetcher, request);
	fetch(f, fetcher, (struct vp_fetch){ .file = 99, .whole = true });
	assert_int_equal(bytes_sent(f, VP_MSG_SYMBOLS) + bytes_sent(f, VP_MSG_BINARY), 0);
	vp_fetch_server_free(fetcher);
}

static void a_child_that_cannot_give_up_its_groups_parses_nothing(void **state)
{
	struct fixture *f = *state;
	struct vp_fetch_server *fetcher = fetcher_of(f);
	link_library(SIZED(work, 16), "", "");
	fault = KEEPS_GROUPS;
	fetch(f, fetcher, request_for(f, "a"));
	assert_int_equal(bytes_sent(f, VP_MSG_SYMBOLS), 0);
	assert_int_equal(notices(f, "cannot become user 65534"), 1);
	vp_fetch_server_free(fetcher);
}

static void unreadable_debug_files_are_said_but_not_without_end(void **state)
{
	struct fixture *f = *state;
	struct vp_fetch_server *fetcher = fetcher_of(f);
	link_library(SIZED(work, 16), "",
		     "cp a a.debug; objcopy -S --add-gnu-debuglink=a.debug a; chmod 600 a.debug");
	for (int i = 0; i < 4; i++)
		fetch(f, fetcher, request_for(f, "a"));
	assert_int_equal(notices(f, "/a keeps only its own symbols"), 2);
	assert_int_equal(notices(f, "/a.debug cannot be used: Permission denied"), 2);
	assert_int_equal(notices(f, "further such files are not listed"), 1);
	vp_fetch_server_free(fetcher);
}

static void await_sleeping_child(void)
{
	while (!*sleeper)
		usleep(1000);
	for (char stat[128] = ""; !strstr(stat, ") S "); usleep(1000))
		vp_read_small(stat, sizeof(stat), "/proc/%d/stat", *sleeper);
}

static void a_blocked_filesystem_is_waited_for_once(void **state)
{
	struct fixture *f = *state;
	struct vp_fetch_server *fetcher = fetcher_of(f);
	link_library(SIZED(work, 16), "", "");
	struct vp_fetch request = request_for(f, "a");
	fault = PARSING_BLOCKS;
	fetch(f, fetcher, request);
	assert_true(skipped_time >= 10 * VP_SECOND && bytes_sent(f, VP_MSG_PROGRESS));
	/* The child has to be asleep before its ticks count. */
	*sleeper = 0;
	vp_fetch_server_add(fetcher, &request);
	vp_fetch_server_step(fetcher);
	await_sleeping_child();
	for (int i = 0; i < 3; i++) {
		skipped_time += TICK;
		vp_fetch_server_step(fetcher);
	}
	assert_int_equal(notices(f, "reading it has blocked"), 2);
	fault = NO_FAULT;
	vp_fetch_server_free(fetcher);
}

static void a_copy_that_blocks_ends_and_leaves_the_symbols(void **state)
{
	struct fixture *f = *state;
	struct vp_fetch_server *fetcher = fetcher_of(f);
	link_library(SIZED(work, 16), "", "truncate -s 1M a");
	struct vp_fetch request = request_for(f, "a");
	request.whole = true;
	fault = COPYING_BLOCKS;
	assert_false(fetch(f, fetcher, request).whole);
	assert_int_equal(notices(f, "blocked while it was copied"), 1);
	SYMTAB t = table_sent(f);
	assert_table(t, "1000+10 work");
	vp_fetch_server_free(fetcher);
}

/* Gives every function of "a" the name of its longest, so that a small file has a large table. */
static void share_the_longest_name(void)
{
	VP_AUTO_BUFFER file = { 0 };
	vp_read_file("a", SIZE_MAX, &file);
	const Elf64_Ehdr *header = (void *)file.data;
	const Elf64_Shdr *sections = (void *)(file.data + header->e_shoff), *table = sections;
	while (table->sh_type != SHT_SYMTAB)
		table++;
	const Elf64_Shdr *strings = &sections[table->sh_link];
	const uint8_t *names = file.data + strings->sh_offset,
		      *longest = memmem(names, strings->sh_size, "xxxx", 4);
	Elf64_Sym *symbols = (void *)(file.data + table->sh_offset);
	for (size_t i = 0; i < table->sh_size / sizeof(*symbols); i++)
		symbols[i].st_name = (uint32_t)(longest - names);
	assert_true(g_file_set_contents("a", (char *)file.data, (gssize)file.len, NULL));
}

static void a_program_with_150_mb_of_names_is_served_whole(void **state)
{
	struct fixture *f = *state;
	struct vp_fetch_server *fetcher = fetcher_of(f);
#ifdef __SANITIZE_ADDRESS__
	const unsigned count = 750; /* the plain build has the time for all */
#else
	const unsigned count = 75000;
#endif
	g_autofree char *name = g_strnfill(2000, 'x');
	g_autofree char *source = g_strdup_printf(
		".macro f\nf\\@: .byte 0\n.size f\\@,1\n.endm\n.rept %u\nf\n.endr\n%s:\n", count,
		name);
	link_library(source, "", "");
	share_the_longest_name();
	assert_int_equal(fetch(f, fetcher, request_for(f, "a")).flags, 0);
	SYMTAB t = table_sent(f);
	assert_int_equal(vp_symtab_count(t), count);
	assert_string_equal(vp_symtab_name(t, vp_symtab_find(t, 0x1000 + count - 1)), name);
	vp_fetch_server_free(fetcher);
}

RUN_TESTS(cmocka_unit_test_setup_teardown(
		  a_deleted_file_is_served_by_a_child_without_the_agents_descriptors, set_up,
		  tear_down),
	  cmocka_unit_test_setup_teardown(a_table_that_the_host_holds_is_only_confirmed, set_up,
					  tear_down),
	  cmocka_unit_test_setup_teardown(a_file_that_was_written_over_or_never_sent_gives_nothing,
					  set_up, tear_down),
	  cmocka_unit_test_setup_teardown(a_child_that_cannot_give_up_its_groups_parses_nothing,
					  set_up, tear_down),
	  cmocka_unit_test_setup_teardown(unreadable_debug_files_are_said_but_not_without_end,
					  set_up, tear_down),
	  cmocka_unit_test_setup_teardown(a_blocked_filesystem_is_waited_for_once, set_up,
					  tear_down),
	  cmocka_unit_test_setup_teardown(a_copy_that_blocks_ends_and_leaves_the_symbols, set_up,
					  tear_down),
	  cmocka_unit_test_setup_teardown(a_program_with_150_mb_of_names_is_served_whole, set_up,
					  tear_down))

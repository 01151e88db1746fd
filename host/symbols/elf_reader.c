/* Each operation is a pair of functions: NAME_in_helper() parses, and vp_elf_reader_NAME() asks it.
 * A request starts with the first of those, as a pointer. Tables travel in the protocol's encoding.
 *
 * A helper cannot open a debug file. So it first reports the program's link, this process opens
 * the few places to which a link can lead, and a second call gets those descriptors. */
#include "host/symbols/elf_reader.h"

#include "common/elf_debug.h"
#include "common/text.h"
#include "host/base/helper.h"
#include "host/symbols/aliases.h"
#include "host/symbols/minimal_elf.h"

#define CPU_PER_FILE (60 * VP_SECOND)
#define MAX_PROBLEM (PATH_MAX + 256)

/* `fds[0]` is the file. */
typedef void operation_fn(struct vp_cursor request, const int *fds, struct vp_buffer *reply);

static void run_operation(struct vp_cursor request, const int *fds, struct vp_buffer *reply)
{
	operation_fn *operation;
	memcpy((void *)&operation, vp_cursor_bytes(&request, sizeof(operation)), sizeof(operation));
	operation(request, fds, reply);
}

static const struct vp_helper_job job = { "virt-perf-elf", run_operation, CPU_PER_FILE,
					  VP_SYMTAB_MAX_BYTES + MAX_PROBLEM };
static struct vp_helper host_helper = { .job = &job };
/* Build-ids are read from thousands of files of any origin, and they name nothing by themselves. */
static struct vp_helper id_helper = { .job = &job };

/* One exchange with a helper. Fill in `arguments` and `fds`, and then call ask(). */
struct elf_call {
	struct vp_helper *shared; /* NULL for a helper of its own */
	struct vp_helper own;
	int fds[1 + VP_DEBUG_PLACES];
	struct vp_buffer arguments, reply;
};

static struct elf_call call_to(struct vp_helper *shared, int fd)
{
	return (struct elf_call){ shared, { .job = &job }, { fd, -1, -1, -1, -1 }, { 0 }, { 0 } };
}

static struct elf_call call_for(enum vp_elf_origin origin, int fd)
{
	return call_to(origin == VP_ELF_OF_HOST ? &host_helper : NULL, fd);
}

static void call_clear(struct elf_call *call)
{
	vp_helper_clear(&call->own);
	for (size_t i = 1; i < VP_COUNT(call->fds); i++)
		vp_closep(&call->fds[i]);
	vp_buffer_clear(&call->arguments);
	vp_buffer_clear(&call->reply);
}

/* Returns the reply, which is empty if the helper has failed. */
static struct vp_cursor ask(struct elf_call *call, operation_fn *operation)
{
	VP_AUTO_BUFFER request = { 0 };
	vp_buffer_put(&request, (const void *)&operation, sizeof(operation));
	vp_buffer_put(&request, call->arguments.data, call->arguments.len);
	if (call->fds[0] >= 0)
		vp_helper_call(call->shared ? call->shared : &call->own, vp_buffer_cursor(&request),
			       call->fds, VP_COUNT(call->fds), &call->reply);
	return vp_buffer_cursor(&call->reply);
}

/* A reply with a table is a sentence about a problem, which may be empty, and then the table. */
static void put_table(const char *problem, const struct vp_symtab *table, struct vp_buffer *reply)
{
	vp_buffer_string(reply, problem);
	if (table)
		vp_symtab_encode(table, VP_SYMTAB_MAX_BYTES, reply);
}

static int take_table(struct vp_cursor reply, struct vp_symtab **out, struct vp_error *err)
{
	const char *problem = vp_cursor_string(&reply);
	if (!reply.left)
		return vp_error_set(
			err, ENOEXEC, "%s",
			*problem ? problem : "parsing it failed, or took more than 4 GiB or 60 s");
	VP_TRY(vp_symtab_decode(reply, out, err));
	if (*problem && ((*out)->debug_problem = strndup(problem, MAX_PROBLEM)))
		vp_text_defuse((*out)->debug_problem, strlen((*out)->debug_problem));
	return 0;
}

/* Sends a table, and replaces it with the one that comes back. */
static int change_table(struct elf_call *call, operation_fn *operation, struct vp_symtab *table,
			struct vp_error *err)
{
	vp_symtab_encode(table, VP_SYMTAB_MAX_BYTES, &call->arguments);
	VP_AUTO(vp_symtab_freep) struct vp_symtab *changed = NULL;
	VP_TRY(take_table(ask(call, operation), &changed, err));
	const struct vp_symtab old = *table;
	*table = *changed;
	*changed = old;
	return 0;
}

static void link_in_helper(struct vp_cursor request, const int *fds, struct vp_buffer *reply)
{
	(void)request;
	VP_AUTO(vp_elf_endp) Elf *elf = vp_elf_open(fds[0]);
	const struct vp_debug_link link = vp_elf_debug_link(elf, fds[0]);
	vp_buildid_encode(&link.id, reply);
	vp_buffer_string(reply, link.name);
}

/* The arguments become the program's path, and for each place the errno of opening it. */
static void open_debug_files(struct elf_call *call, int root, const char *program)
{
	struct vp_cursor c = ask(call, link_in_helper);
	struct vp_debug_link link = { .id = vp_buildid_decode(&c) };
	g_strlcpy(link.name, vp_cursor_string(&c), sizeof(link.name));
	vp_buffer_string(&call->arguments, program);
	for (size_t place = 0; place < VP_DEBUG_PLACES; place++) {
		char path[PATH_MAX];
		const int fd = vp_debug_place(&link, program, place, path)
				       ? vp_debug_file_open(root, path, call->fds[0])
				       : -ENOENT;
		call->fds[1 + place] = fd;
		vp_buffer_u8(&call->arguments, fd < 0 ? (unsigned)-fd : 0);
	}
}

static void symbols_in_helper(struct vp_cursor request, const int *fds, struct vp_buffer *reply)
{
	int opened[VP_DEBUG_PLACES];
	const struct vp_debug_search search = { vp_cursor_string(&request), { -1, -1 }, opened };
	for (size_t place = 0; place < VP_DEBUG_PLACES; place++) {
		const uint8_t code = vp_cursor_u8(&request);
		opened[place] = code ? -code : fds[1 + place];
	}
	VP_AUTO(vp_symtab_freep) struct vp_symtab *table = NULL;
	struct vp_error err;
	if (vp_elf_read_symbols(fds[0], request.overrun ? NULL : &search, &table, &err) < 0)
		put_table(err.message, NULL, reply);
	else
		put_table(table->debug_problem, table, reply);
}

int vp_elf_reader_symbols(enum vp_elf_origin origin, int fd, int root, const char *path,
			  struct vp_symtab **out, struct vp_error *err)
{
	VP_AUTO(call_clear) struct elf_call call = call_for(origin, fd);
	if (root >= 0)
		open_debug_files(&call, root, path);
	return take_table(ask(&call, symbols_in_helper), out, err);
}

static void add_debug_file_in_helper(struct vp_cursor request, const int *fds,
				     struct vp_buffer *reply)
{
	VP_AUTO(vp_symtab_freep) struct vp_symtab *table = NULL;
	struct vp_error err;
	const char *problem = vp_symtab_decode(request, &table, &err) < 0
				      ? err.message
				      : vp_elf_add_debug_file(table, fds[0]);
	put_table(problem, problem ? NULL : table, reply);
}

int vp_elf_reader_add_debug_file(enum vp_elf_origin origin, struct vp_symtab *table, int fd,
				 struct vp_error *err)
{
	VP_AUTO(call_clear) struct elf_call call = call_for(origin, fd);
	return change_table(&call, add_debug_file_in_helper, table, err);
}

static void choose_aliases_in_helper(struct vp_cursor request, const int *fds,
				     struct vp_buffer *reply)
{
	VP_AUTO(vp_symtab_freep) struct vp_symtab *table = NULL;
	struct vp_error ignored;
	if (vp_symtab_decode(request, &table, &ignored) == 0)
		vp_choose_perf_aliases(table, fds[0]);
	put_table(NULL, table, reply);
}

void vp_elf_reader_choose_aliases(struct vp_symtab *table, int fd)
{
	VP_AUTO(call_clear) struct elf_call call = call_for(VP_ELF_OF_HOST, fd);
	struct vp_error ignored;
	change_table(&call, choose_aliases_in_helper, table, &ignored);
}

static void address_of_in_helper(struct vp_cursor request, const int *fds, struct vp_buffer *reply)
{
	vp_buffer_le64(reply, vp_elf_address_of(fds[0], vp_cursor_string(&request)));
}

uint64_t vp_elf_reader_address_of(int fd, const char *name)
{
	VP_AUTO(call_clear) struct elf_call call = call_for(VP_ELF_OF_GUEST, fd);
	vp_buffer_string(&call.arguments, name);
	struct vp_cursor reply = ask(&call, address_of_in_helper);
	return vp_cursor_le64(&reply);
}

static void has_code_in_helper(struct vp_cursor request, const int *fds, struct vp_buffer *reply)
{
	(void)request;
	VP_AUTO(vp_elf_endp) Elf *elf = vp_elf_open(fds[0]);
	GElf_Shdr text;
	vp_buffer_u8(reply,
		     !vp_elf_section_named(elf, ".text", &text) || text.sh_type != SHT_NOBITS);
}

bool vp_elf_reader_has_code(int fd)
{
	VP_AUTO(call_clear) struct elf_call call = call_for(VP_ELF_OF_GUEST, fd);
	struct vp_cursor reply = ask(&call, has_code_in_helper);
	return vp_cursor_u8(&reply);
}

static void build_id_in_helper(struct vp_cursor request, const int *fds, struct vp_buffer *reply)
{
	(void)request;
	const struct vp_buildid id = vp_buildid_from_elf(fds[0]);
	vp_buildid_encode(&id, reply);
}

struct vp_buildid vp_elf_reader_build_id(int fd)
{
	VP_AUTO(call_clear) struct elf_call call = call_to(&id_helper, fd);
	struct vp_cursor reply = ask(&call, build_id_in_helper);
	return vp_buildid_decode(&reply);
}

static void section_build_id_in_helper(struct vp_cursor request, const int *fds,
				       struct vp_buffer *reply)
{
	(void)request;
	VP_AUTO(vp_elf_endp) Elf *elf = vp_elf_open(fds[0]);
	GElf_Shdr header;
	const struct vp_cursor notes =
		vp_elf_section_bytes(vp_elf_section_of_type(elf, SHT_NOTE, &header));
	const struct vp_buildid id = vp_buildid_from_notes(notes.at, notes.left);
	vp_buildid_encode(&id, reply);
}

struct vp_buildid vp_elf_reader_section_build_id(int fd)
{
	VP_AUTO(call_clear) struct elf_call call = call_to(&id_helper, fd);
	struct vp_cursor reply = ask(&call, section_build_id_in_helper);
	return vp_buildid_decode(&reply);
}

static void symbol_file_in_helper(struct vp_cursor request, const int *fds, struct vp_buffer *reply)
{
	(void)request;
	bool has_build = false;
	VP_AUTO(vp_symtab_freep)
	struct vp_symtab *table = vp_minimal_elf_read(fds[0], &has_build);
	vp_buffer_u8(reply, has_build);
	put_table(NULL, table, reply);
}

struct vp_symtab *vp_elf_reader_symbol_file(int fd, bool *has_build)
{
	VP_AUTO(call_clear) struct elf_call call = call_for(VP_ELF_OF_HOST, fd);
	struct vp_cursor reply = ask(&call, symbol_file_in_helper);
	*has_build = vp_cursor_u8(&reply);
	struct vp_symtab *table = NULL;
	struct vp_error ignored;
	take_table(reply, &table, &ignored);
	return table;
}

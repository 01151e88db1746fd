#include "host/import/copied_kernel.h"

#include "common/proc_modules.h"
#include "host/import/pasted_text.h"
#include "host/import/vmlinux.h"
#include "host/model/limits.h"
#include "host/symbols/kallsyms.h"

#define MAX_NOTES_BYTES 65536

struct text_file {
	char *name; /* NULL if there is no such file */
	struct vp_buffer text;
};

static void clear_text_file(struct text_file *file)
{
	g_free(file->name);
	vp_buffer_clear(&file->text);
}

static int read_in_tree(const struct vp_kernel_files *files, const char *path, size_t limit,
			struct vp_buffer *out)
{
	VP_AUTO(vp_closep) int fd = files->tree ? vp_open_in_root(files->tree_fd, path) : -ENOENT;
	return fd < 0 ? fd : vp_read_fd(fd, limit, out);
}

static int read_text(const struct vp_kernel_files *files, const char *given, const char *in_tree,
		     struct text_file *file, struct vp_error *err)
{
	int r = given ? vp_read_file(given, (size_t)VP_MAX_KALLSYMS_MIB << 20, &file->text)
		      : read_in_tree(files, in_tree, (size_t)VP_MAX_KALLSYMS_MIB << 20,
				     &file->text);
	if (r == -ENOENT && !given)
		return 0;
	file->name = given ? g_strdup(given) : g_build_filename(files->tree, in_tree, NULL);
	if (r < 0)
		return vp_error_set(err, -r, "cannot read %s: %s", file->name, g_strerror(-r));
	vp_text_normalise(&file->text);
	return 0;
}

static struct vp_buildid build_id_in_tree(const struct vp_kernel_files *files, const char *path)
{
	VP_AUTO_BUFFER notes = { 0 };
	read_in_tree(files, path, MAX_NOTES_BYTES, &notes);
	return vp_buildid_from_notes(notes.data, notes.len);
}

static void list_modules(const struct vp_kernel_files *files, struct text_file *modules,
			 GArray *parts)
{
	char *text = vp_buffer_text(&modules->text);
	bool blank = !text[strspn(text, " \t\n")];
	for (struct vp_kernel_part part;
	     parts->len < VP_MAX_REGIONS_AT_ONCE && vp_proc_modules_next(&text, &part);) {
		g_autofree char *note =
			g_strdup_printf("sys/module/%s/notes/.note.gnu.build-id", part.name);
		part.id = build_id_in_tree(files, note);
		g_array_append_val(parts, part);
	}
	if (!parts->len && !blank)
		vp_warn("%s has no line in the form of /proc/modules, so it is not used",
			modules->name);
	else if (parts->len && !g_array_index(parts, struct vp_kernel_part, 0).start)
		vp_warn("%s has only zeros for addresses; read it as root, with "
			"kernel.kptr_restrict at 0 or 1",
			modules->name);
}

/* A last line without a line end is whole if it is like the line before it. */
static bool ends_in_mid_line(const char *text)
{
	const char *last = strrchr(text, '\n');
	if (!last)
		return false;
	g_autofree char *line = g_strstrip(g_strdup(last + 1));
	size_t digits = strspn(line, "0123456789abcdef");
	if (!digits || (line[digits] && digits != 8 && digits != 16))
		return false;
	const char *before = last;
	while (before > text && g_ascii_isspace(before[-1]))
		before--;
	char *rest = line;
	struct vp_kallsyms_line parsed;
	return !vp_kallsyms_next(&rest, &parsed) ||
	       (before > text && before[-1] == ']' && !parsed.owner);
}

static struct vp_region *module_named(const struct vp_snapshot *snapshot, const char *name)
{
	VP_EACH(struct vp_region, region, snapshot->others)
		if (region->kind == VP_REGION_MODULE && !strcmp(region->name, name))
			return region;
	return NULL;
}

/* Both files list the modules in one order, and a module's symbols are not sorted: with some of
 * them missing, the others would cover their code. */
static void drop_half_a_module(struct vp_snapshot *snapshot, const GArray *parts, const char *name)
{
	struct vp_region *last =
		snapshot->last_module ? module_named(snapshot, snapshot->last_module) : NULL;
	for (guint i = 0; last && i + 1 < parts->len; i++) {
		const struct vp_kernel_part *part = &g_array_index(parts, struct vp_kernel_part, i);
		if (!strcmp(part->name, last->name) && !module_named(snapshot, part[1].name)) {
			vp_warn("%s looks cut off in module %s; that and the modules after it stay "
				"unnamed. Copy it again",
				name, last->name);
			g_ptr_array_remove(snapshot->others, last);
			return;
		}
	}
}

static void warn_of_moved_modules(const struct vp_snapshot *snapshot, const GArray *parts,
				  const char *kallsyms)
{
	for (guint i = 0; i < parts->len; i++) {
		const struct vp_kernel_part *part = &g_array_index(parts, struct vp_kernel_part, i);
		const struct vp_region *region =
			i < 1024 ? module_named(snapshot, part->name) : NULL;
		if (region && part->start && region->start - part->start >= part->size) {
			vp_warn("%s and the list of modules disagree on where %s is: one of them "
				"is from another boot",
				kallsyms, region->name);
			return;
		}
	}
}

static int parse_kallsyms(struct text_file *file, const GArray *parts, bool only_for_base,
			  struct vp_snapshot **out, struct vp_error *err)
{
	char *text = vp_buffer_text(&file->text);
	if (!text[strspn(text, " \t\n")])
		return vp_error_set(err, ENODATA,
				    "%s is empty. scp and sshfs without direct_io copy /proc files "
				    "that way; use: ssh GUEST sudo cat /proc/kallsyms",
				    file->name);
	if (ends_in_mid_line(text))
		return vp_error_set(err, EBADMSG,
				    "%s is cut off in the middle of its last line; copy it again",
				    file->name);
	int r = vp_kallsyms_parse(text, parts, out, err);
	if (r < 0)
		return vp_error_prefix(err, r, "%s", file->name);
	if (!(*out)->core)
		return vp_error_set(
			err, EBADMSG,
			"%s has no kernel function in the form of /proc/kallsyms: it is "
			"another file, or cut off near its start",
			file->name);
	if (!(*out)->has_end && ((*out)->text || (*out)->stext) && !only_for_base)
		vp_warn("%s looks cut off: it has no _etext. Code past its last symbol stays "
			"unnamed; copy it again",
			file->name);
	drop_half_a_module(*out, parts, file->name);
	warn_of_moved_modules(*out, parts, file->name);
	return 0;
}

static int by_start(const void *a, const void *b)
{
	return vp_compare(((const struct vp_kernel_part *)a)->start,
			  ((const struct vp_kernel_part *)b)->start);
}

/* With no kallsyms, the list still says which module an address is in. */
static void add_modules_without_symbols(struct vp_snapshot *snapshot, GArray *parts)
{
	g_array_sort(parts, by_start);
	for (guint i = 0; i < parts->len; i++) {
		const struct vp_kernel_part *part = &g_array_index(parts, struct vp_kernel_part, i);
		uint64_t end = MIN(vp_add_sat(part->start, part->size),
				   i + 1 < parts->len ? part[1].start : VP_FOREVER);
		if (part->start)
			g_ptr_array_add(
				snapshot->others,
				vp_region_new(VP_REGION_MODULE, part->name, part->start, end));
	}
}

static bool differ(uint64_t a, uint64_t b)
{
	return a && b && a != b;
}

static int check_against_hints(const struct vp_snapshot *snapshot,
			       const struct vp_kernel_hints *hints, const char *name,
			       struct vp_error *err)
{
	if (differ(snapshot->text, hints->text) || differ(snapshot->stext, hints->stext))
		return vp_error_set(err, ESTALE,
				    "%s is from another boot of the guest: the recording has the "
				    "kernel at %" PRIx64
				    ". Copy it while the guest is up in the recorded boot",
				    name, hints->text ? hints->text : hints->stext);
	return 0;
}

int vp_copied_kernel_load(const struct vp_kernel_files *files, const struct vp_kernel_hints *hints,
			  struct vp_snapshot **out, struct vp_error *err)
{
	VP_AUTO(clear_text_file) struct text_file modules = { 0 };
	VP_AUTO(clear_text_file) struct text_file kallsyms = { 0 };
	VP_TRY(read_text(files, files->modules, "proc/modules", &modules, err));
	VP_TRY(read_text(files, files->kallsyms, "proc/kallsyms", &kallsyms, err));
	g_autoptr(GArray) parts = g_array_new(FALSE, FALSE, sizeof(struct vp_kernel_part));
	list_modules(files, &modules, parts);

	VP_AUTO(vp_snapshot_freep) struct vp_snapshot *snapshot = NULL;
	if (kallsyms.name) {
		VP_TRY(parse_kallsyms(&kallsyms, parts, files->vmlinux, &snapshot, err));
		VP_TRY(check_against_hints(snapshot, hints, kallsyms.name, err));
		struct vp_buildid id = build_id_in_tree(files, "sys/kernel/notes");
		snapshot->core->symbols->id = id.len ? id : hints->id;
	} else {
		snapshot = vp_snapshot_new();
		snapshot->text = hints->text;
		snapshot->stext = hints->stext;
		add_modules_without_symbols(snapshot, parts);
	}
	if (files->vmlinux)
		VP_TRY(vp_vmlinux_load(files->vmlinux,
				       snapshot->core ? &snapshot->core->symbols->id : &hints->id,
				       snapshot, err));
	*out = g_steal_pointer(&snapshot);
	return 0;
}

bool vp_kernel_hints_from_mmap(const char *name, uint64_t reference_address,
			       struct vp_kernel_hints *hints)
{
	const char *end = strchr(name, ']');
	if (!end || (!g_str_has_prefix(name, "[kernel.kallsyms]") &&
		     !g_str_has_prefix(name, "[guest.kernel.kallsyms")))
		return false;
	if (!strcmp(end + 1, "_text"))
		hints->text = reference_address;
	else if (!strcmp(end + 1, "_stext"))
		hints->stext = reference_address;
	return true;
}

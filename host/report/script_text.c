#include "host/report/script_text.h"

#include "common/text.h"

#include <stdlib.h>

#define MAX_DEPTH 1024
#define UNKNOWN "[unknown]"
/* With the time in it, what follows the comm is too long for a comm to imitate. */
#define SAMPLE_PATTERN(time) \
	"^(?:VM: *([0-9]+) )? *(.*?) +-?[0-9]+/(-?[0-9]+) +" time "(\\S+):(?: +|$)(.*)"

enum {
	MACHINE = 1,
	COMM,
	TID,
	EVENT,
	REST
};

struct vp_script_parser {
	const struct vp_census *census;
	struct vp_stack_tree *tree;
	GRegex *sample_line;
	struct vp_tree_node *process; /* of the present sample */
	bool in_guest;
	GPtrArray *frames; /* leaf first */
};

struct vp_script_parser *vp_script_parser_new(const struct vp_census *census, bool has_time,
					      struct vp_stack_tree *tree)
{
	struct vp_script_parser *p = g_new(struct vp_script_parser, 1);
	const char *pattern =
		has_time ? SAMPLE_PATTERN("[0-9]+\\.[0-9]{9}: +") : SAMPLE_PATTERN("");
	*p = (struct vp_script_parser){ .census = census,
					.tree = tree,
					.frames = g_ptr_array_new(),
					.sample_line = g_regex_new(
						pattern, G_REGEX_RAW | G_REGEX_OPTIMIZE, 0, NULL) };
	return p;
}

static void end_sample(struct vp_script_parser *p)
{
	struct vp_tree_node *node = p->process;
	for (guint i = p->frames->len; node && i--;)
		node = vp_stack_tree_child(p->tree, node, p->frames->pdata[i]);
	if (node)
		node->own_samples++;
	p->process = NULL;
	g_ptr_array_set_size(p->frames, 0);
}

/* "ADDRESS SYMBOL (FILE)", where both names may hold spaces and brackets. */
static void add_frame(struct vp_script_parser *p, char *text)
{
	char *name;
	uint64_t address = strtoull(text, &name, 16);
	if (*name++ != ' ' || p->frames->len >= MAX_DEPTH)
		return;
	char *file = strstr(name, " (/");
	file = file ? file : g_strrstr(name, " (");
	if (file) {
		*file = '\0';
		file += 2;
		file[vp_sub_sat(strlen(file), 1)] = '\0';
	}
	bool in_kernel = address >> 63 || (file && (g_str_has_prefix(file, "[guest.kernel") ||
						    g_str_has_prefix(file, "[kernel")));
	const char *slash = file ? strrchr(file, '/') : NULL;
	g_autofree char *by_file = slash ? g_strdup_printf("[%s]", slash + 1) : NULL;
	if (file && !strcmp(name, UNKNOWN))
		name = by_file ? by_file : file;
	enum vp_frame_kind kind =
		p->in_guest ? (in_kernel ? VP_FRAME_GUEST_KERNEL : VP_FRAME_GUEST_USER)
			    : (in_kernel ? VP_FRAME_HOST_KERNEL : VP_FRAME_HOST_USER);
	g_ptr_array_add(p->frames,
			(void *)vp_stack_tree_frame(p->tree, kind, name[0] ? name : UNKNOWN));
}

static struct vp_tree_node *enter_group(struct vp_script_parser *p, struct vp_tree_node *parent,
					const char *name)
{
	return vp_stack_tree_child(
		p->tree, parent,
		vp_stack_tree_frame(p->tree, VP_FRAME_GROUP, name[0] ? name : UNKNOWN));
}

static void begin_sample(struct vp_script_parser *p, char **fields)
{
	p->in_guest = fields[MACHINE][0];
	const struct vp_census_thread *thread =
		vp_census_thread(p->census, (uint32_t)strtoul(fields[TID], NULL, 10));
	const struct vp_census_vm *vm =
		p->in_guest
			? vp_census_machine(p->census, (uint32_t)strtoul(fields[MACHINE], NULL, 10))
		: thread ? thread->vm
			 : NULL;
	const char *comm = fields[COMM];
	if (p->in_guest && strchr(comm, '/'))
		comm = strchr(comm, '/') + 1;
	g_autofree char *process = g_strconcat(vm && !p->in_guest ? "[host] " : "", comm, NULL);
	struct vp_tree_event *event = vp_stack_tree_event(p->tree, fields[EVENT]);
	p->process = enter_group(p, enter_group(p, &event->root, vm ? vm->name : "host"), process);
	if (fields[REST])
		add_frame(p, fields[REST]);
}

void vp_script_parser_line(struct vp_script_parser *p, char *line)
{
	bool is_frame = line[0] == '\t';
	g_strchomp(line);
	vp_text_defuse(line, strlen(line));
	if (is_frame && line[0]) {
		if (p->process)
			add_frame(p, line + 1);
		return;
	}
	end_sample(p);
	g_autoptr(GMatchInfo) match = NULL;
	if (!line[0] || !g_regex_match(p->sample_line, line, 0, &match))
		return;
	g_auto(GStrv) fields = g_match_info_fetch_all(match);
	begin_sample(p, fields);
}

void vp_script_parser_finish(struct vp_script_parser *p)
{
	end_sample(p);
	g_regex_unref(p->sample_line);
	g_ptr_array_unref(p->frames);
	g_free(p);
}

/* A cgroup's io.stat includes its descendants, so the scan starts at the root and descends only
 * where something has changed. It stops at units, since those are what people know and can limit.
 * What a cgroup has beyond its children is its own. That is a whole slice where systemd has not
 * turned on I/O accounting for the units, so the processes' own counters then name the program. */
#include "host/counters/io_users.h"

#include "host/base/files.h"
#include "host/base/string_hash.h"
#include "host/counters/cgroup.h"
#include "host/vm/command_line.h"
#include "host/vm/process.h"

#include <stdlib.h>

#define MOST_DEPTH 8
#define MOST_PROCESSES 2000

struct node {
	struct vp_io_user user;
	GArray *total, *growth, *own_growth; /* vp_io_amounts */
	GHashTable *children;		     /* by their directories */
	GHashTable *process_bytes;	     /* by pid, as of the scan `named_in` */
	uint64_t seen_in, named_in;
};

struct vp_io_users {
	char *root;
	bool is_version_1;
	struct node *top;
	GPtrArray *active;	    /* the nodes that changed in the last scan */
	GHashTable *bytes_at_start; /* of all processes, or NULL */
	uint64_t scans, started_in;
};

static GArray *no_amounts(void)
{
	return g_array_new(FALSE, FALSE, sizeof(struct vp_io_amounts));
}

static void forget_program(struct vp_io_user *user)
{
	g_free(user->program);
	g_free(user->unit);
	g_free(user->vm);
	*user = (struct vp_io_user){ .directory = user->directory, .traffic = user->traffic };
}

static void free_node(void *item)
{
	struct node *node = item;
	forget_program(&node->user);
	g_free(node->user.directory);
	g_array_unref(node->user.traffic);
	g_array_unref(node->total);
	g_array_unref(node->growth);
	g_array_unref(node->own_growth);
	g_hash_table_unref(node->children);
	g_clear_pointer(&node->process_bytes, g_hash_table_unref);
	g_free(node);
}

static struct node *new_node(const char *directory)
{
	struct node node = {
		.user = { .directory = g_strdup(directory), .traffic = no_amounts() },
		.total = no_amounts(),
		.growth = no_amounts(),
		.own_growth = no_amounts(),
		.children = g_hash_table_new_full(vp_string_hash, g_str_equal, NULL, free_node),
	};
	return g_memdup2(&node, sizeof node);
}

struct vp_io_users *vp_io_users_new(const char *root, const struct vp_io_cgroup *cgroup)
{
	struct vp_io_users users = { g_strdup(root),
				     cgroup->is_version_1,
				     new_node(cgroup->mount),
				     g_ptr_array_new(),
				     NULL,
				     0,
				     0 };
	return g_memdup2(&users, sizeof users);
}

void vp_io_users_free(struct vp_io_users *users)
{
	if (!users)
		return;
	g_free(users->root);
	free_node(users->top);
	g_ptr_array_unref(users->active);
	g_clear_pointer(&users->bytes_at_start, g_hash_table_unref);
	g_free(users);
}

static void combine(GArray *into, const GArray *other, uint64_t (*operation)(uint64_t, uint64_t))
{
	for (guint i = 0; i < other->len; i++) {
		const struct vp_io_amounts *item = &g_array_index(other, struct vp_io_amounts, i);
		struct vp_io_amounts *sum = vp_io_amounts_add(into, item->device);
		for (size_t m = 0; m < VP_IO_MEASURES; m++)
			sum->of[m] = operation(sum->of[m], item->of[m]);
	}
}

static double load_of(struct vp_io_amounts amounts)
{
	return vp_io_load((double)(amounts.of[VP_IO_READS] + amounts.of[VP_IO_WRITES]),
			  (double)(amounts.of[VP_IO_READ_BYTES] + amounts.of[VP_IO_WRITE_BYTES]));
}

static double heaviest_load(const GArray *amounts)
{
	double load = 0;
	for (guint i = 0; i < amounts->len; i++)
		load = MAX(load, load_of(g_array_index(amounts, struct vp_io_amounts, i)));
	return load;
}

static bool is_a_unit(const char *directory)
{
	return g_str_has_suffix(directory, ".scope") || g_str_has_suffix(directory, ".service") ||
	       g_str_has_suffix(directory, ".libvirt-qemu");
}

static GPtrArray *subdirectories(const char *directory)
{
	GPtrArray *found = g_ptr_array_new_with_free_func(g_free);
	VP_AUTO(vp_closedirp) DIR *entries = opendir(directory);
	for (const struct dirent *entry; entries && (entry = readdir(entries));)
		if (entry->d_type == DT_DIR && entry->d_name[0] != '.')
			g_ptr_array_add(found, g_build_filename(directory, entry->d_name, NULL));
	return found;
}

static gboolean has_gone(void *directory, void *node, void *scan)
{
	(void)directory;
	return ((struct node *)node)->seen_in != *(uint64_t *)scan;
}

/* NOLINTNEXTLINE(misc-no-recursion) */
static void scan(struct vp_io_users *users, struct node *node, unsigned depth, bool counts)
{
	GArray *total = vp_io_cgroup_traffic(node->user.directory, users->is_version_1);
	if (!total)
		return;
	node->seen_in = users->scans;
	g_array_set_size(node->growth, 0);
	combine(node->growth, total, vp_add_sat);
	combine(node->growth, node->total, vp_sub_sat);
	g_array_unref(node->total);
	node->total = total;
	if (heaviest_load(node->growth) <= 0)
		return;
	g_array_set_size(node->own_growth, 0);
	combine(node->own_growth, node->growth, vp_add_sat);
	if (depth < MOST_DEPTH && !is_a_unit(node->user.directory)) {
		g_autoptr(GPtrArray) directories = subdirectories(node->user.directory);
		VP_EACH(const char, directory, directories) {
			struct node *child = g_hash_table_lookup(node->children, directory);
			if (!child) {
				child = new_node(directory);
				g_hash_table_insert(node->children, child->user.directory, child);
			}
			scan(users, child, depth + 1, counts);
			if (child->seen_in == users->scans)
				combine(node->own_growth, child->growth, vp_sub_sat);
		}
		g_hash_table_foreach_remove(node->children, has_gone, &users->scans);
	}
	if (counts) {
		combine(node->user.traffic, node->own_growth, vp_add_sat);
		g_ptr_array_add(users->active, node);
	}
}

static GHashTable *no_processes(void)
{
	return g_hash_table_new_full(NULL, NULL, NULL, g_free);
}

static void add_process(const struct vp_io_users *users, uint32_t pid, GHashTable *bytes)
{
	uint64_t sum;
	if (vp_process_io_bytes(users->root, pid, &sum, NULL))
		g_hash_table_insert(bytes, GUINT_TO_POINTER(pid), g_memdup2(&sum, sizeof sum));
}

void vp_io_users_start(struct vp_io_users *users, bool with_processes)
{
	g_ptr_array_set_size(users->active, 0);
	users->started_in = ++users->scans;
	scan(users, users->top, 0, false);
	g_clear_pointer(&users->bytes_at_start, g_hash_table_unref);
	g_autofree char *proc = g_strconcat(users->root, "/proc", NULL);
	g_autoptr(GDir) processes = with_processes ? g_dir_open(proc, 0, NULL) : NULL;
	users->bytes_at_start = processes ? no_processes() : NULL;
	for (const char *name; processes && (name = g_dir_read_name(processes));)
		if (g_ascii_isdigit(name[0]))
			add_process(users, (uint32_t)strtoul(name, NULL, 10),
				    users->bytes_at_start);
}

void vp_io_users_scan(struct vp_io_users *users)
{
	g_ptr_array_set_size(users->active, 0);
	if (users->scans++ > users->started_in)
		g_clear_pointer(&users->bytes_at_start, g_hash_table_unref);
	scan(users, users->top, 0, true);
}

/* NOLINTNEXTLINE(misc-no-recursion) */
static void add_processes(const struct vp_io_users *users, const struct node *node,
			  const char *directory, unsigned depth, GHashTable *bytes)
{
	g_autofree char *text = vp_read_text(directory, "cgroup.procs");
	for (char *at = text; at && g_hash_table_size(bytes) < MOST_PROCESSES;) {
		uint32_t pid = (uint32_t)strtoul(at, &at, 10);
		if (!pid)
			break;
		add_process(users, pid, bytes);
	}
	g_autoptr(GPtrArray) directories = subdirectories(directory);
	VP_EACH(const char, below, directories)
		if (depth < MOST_DEPTH && !g_hash_table_contains(node->children, below))
			add_processes(users, node, below, depth + 1, bytes);
}

static void describe(const struct vp_io_users *users, struct vp_io_user *user, uint32_t pid)
{
	g_autofree char *process = g_strdup_printf("%s/proc/%u", users->root, pid);
	g_autofree char *comm = vp_read_text(process, "comm");
	g_autofree char *command = vp_read_text(process, "cmdline");
	/* A kernel thread, such as a journal's, works for others and has no command line. */
	if (!comm || !command || !*command || user->pid == pid)
		return;
	forget_program(user);
	user->pid = pid;
	user->program = vp_printable(g_strchomp(comm), 32);
	user->unit = vp_cgroup_unit(process);
	/* Other programs have a --name too. */
	if (g_str_has_prefix(comm, "qemu-system") || vp_process_vcpu_count(pid)) {
		g_auto(GStrv) words = vp_command_line_read(pid);
		user->vm = vp_command_line_vm_name(words);
	}
}

/* A process's counters do not say on which device its bytes went. So it is named only if the device
 * gets most of the cgroup's traffic, and if it has moved a good part of that. */
static void name_program(const struct vp_io_users *users, struct node *node, dev_t device)
{
	struct vp_io_amounts growth = vp_io_amounts_of(node->own_growth, device);
	if (node->named_in == users->scans || 2 * load_of(growth) < heaviest_load(node->own_growth))
		return;
	GHashTable *bytes = no_processes();
	add_processes(users, node, node->user.directory, 0, bytes);
	GHashTable *earlier = node->process_bytes && node->named_in + 1 == users->scans
				      ? node->process_bytes
				      : users->bytes_at_start;
	uint64_t most = (growth.of[VP_IO_READ_BYTES] + growth.of[VP_IO_WRITE_BYTES]) / 10;
	uint32_t busiest = 0;
	GHashTableIter each;
	g_hash_table_iter_init(&each, bytes);
	for (void *pid, *now; g_hash_table_iter_next(&each, &pid, &now);) {
		const uint64_t *before = earlier ? g_hash_table_lookup(earlier, pid) : NULL;
		uint64_t moved = vp_sub_sat(*(uint64_t *)now, before ? *before : 0);
		if (moved > most && (earlier || g_hash_table_size(bytes) == 1)) {
			most = moved;
			busiest = GPOINTER_TO_UINT(pid);
		}
	}
	if (busiest)
		describe(users, &node->user, busiest);
	g_clear_pointer(&node->process_bytes, g_hash_table_unref);
	node->process_bytes = bytes;
	node->named_in = users->scans;
}

GPtrArray *vp_io_users_of(struct vp_io_users *users, dev_t device)
{
	GPtrArray *found = g_ptr_array_new();
	double all = load_of(vp_io_amounts_of(users->top->growth, device));
	VP_EACH(struct node, node, users->active) {
		if (all <= 0 || 10 * load_of(vp_io_amounts_of(node->own_growth, device)) < all)
			continue;
		name_program(users, node, device);
		g_ptr_array_add(found, &node->user);
	}
	return found;
}

#include "host/cli/cli.h"
#include "host/profile/analyse.h"

#include "host/cli/amounts.h"

#include <stdio.h>

#define DEFAULT_TIMEOUT (10 * VP_SECOND)
#define TIMEOUTS ((struct vp_span){ 100 * VP_MS, 3600 * VP_SECOND })

static gboolean verbose, quiet, wants_help;

static GArray *all_entries(const struct vp_syntax *syntax)
{
	GArray *entries = g_array_new(TRUE, TRUE, sizeof(GOptionEntry));
	for (const GOptionEntry *entry = syntax->options; entry->long_name; entry++)
		g_array_append_vals(entries, entry, 1);
	struct vp_guest_options *guests = syntax->guests;
	if (guests) {
		const GOptionEntry targets[] = {
			VP_FLAG("all", 0, &guests->targets.all, "Every VM that runs on this host"),
			VP_TEXTS("vm", &guests->targets.domains,
				 "A libvirt VM, by name, UUID or id", "NAME"),
			VP_TEXT("connect", 0, &guests->targets.uri,
				"The libvirt daemon, as for virsh", "URI"),
			VP_TEXTS("process", &guests->targets.processes,
				 "A VM, by the pid of its VMM", "PID"),
			VP_TEXTS("socket", &guests->targets.sockets,
				 "The socket of a VM's agent channel", "PATH[,PID]"),
			VP_TEXTS("qga", &guests->targets.qga_sockets,
				 "The socket of a VM's qemu-ga", "PATH[,PID]"),
			VP_TEXTS("vsock", &guests->targets.vsocks,
				 "An agent on vsock, at a CID or a VMM's socket",
				 "ADDRESS[:PORT][,PID]"),
			VP_FLAG("no-deploy", 0, &guests->no_deploy,
				"Put no channel or agent into any guest"),
			VP_FLAG("read-memory", 0, &guests->read_memory,
				"Name the kernel of a guest without an agent from its RAM"),
			VP_FLAG("dry-run", 0, &guests->dry_run,
				"Only say what would be done to each guest"),
			VP_TEXT("timeout", 0, &guests->timeout_text,
				"How long a guest may take to answer (10s)", "TIME"),
		};
		g_array_append_vals(entries, targets, VP_COUNT(targets));
	}
	const GOptionEntry common[] = {
		VP_FLAG("verbose", 'v', &verbose, "Say more"),
		VP_FLAG("quiet", 'q', &quiet, "Print only errors"),
		VP_FLAG("help", 'h', &wants_help, "Show this help"),
	};
	return g_array_append_vals(entries, common, VP_COUNT(common));
}

unsigned vp_option_words(const struct vp_syntax *syntax, const char *word)
{
	g_autoptr(GArray) entries = all_entries(syntax);
	for (const GOptionEntry *entry = (void *)entries->data; entry->long_name; entry++) {
		size_t len = strlen(entry->long_name);
		bool is_long =
			g_str_has_prefix(word, "--") && !strncmp(word + 2, entry->long_name, len);
		if (is_long && word[2 + len] == '=')
			return 1;
		if ((is_long && !word[2 + len]) ||
		    (word[0] == '-' && word[1] && word[1] == entry->short_name && !word[2]))
			return entry->arg == G_OPTION_ARG_NONE ? 1 : 2;
	}
	return 0;
}

int vp_guest_options_choose(struct vp_guest_options *guests, const char *name, struct vp_error *err)
{
	int r = vp_targets_choose(&guests->targets, name, guests->timeout, err);
	return r == -ENOTUNIQ ? -VP_EUSAGE : r;
}

/* Takes every operand for the name of a VM. */
static int choose_operands(struct vp_guest_options *guests, char **arguments, struct vp_error *err)
{
	for (char **word = arguments + 1; *word; word++) {
		int r = vp_guest_options_choose(guests, *word, err);
		if (r == -ESRCH)
			return vp_usage_error(err,
					      "unexpected argument '%s', which is no running VM; "
					      "'virt-perf list' shows them",
					      *word);
		VP_TRY(r);
	}
	for (char **word = arguments + 1; *word; word++)
		g_clear_pointer(word, g_free);
	return 0;
}

int vp_parse_options(const struct vp_syntax *syntax, char ***arguments, struct vp_error *err)
{
	g_autofree char *name = g_strconcat("virt-perf ", (*arguments)[0], NULL);
	g_set_prgname(name);
	g_autoptr(GArray) entries = all_entries(syntax);
	g_autoptr(GOptionContext) context = g_option_context_new(syntax->arguments);
	g_option_context_set_summary(context, syntax->summary);
	g_option_context_set_help_enabled(context, FALSE);
	g_option_context_add_main_entries(context, (void *)entries->data, NULL);
	if (syntax->guests)
		syntax->guests->timeout = DEFAULT_TIMEOUT;
	g_autoptr(GError) error = NULL;
	if (!g_option_context_parse_strv(context, arguments, &error))
		return vp_usage_error(err, "%s", error->message);
	if (wants_help) {
		g_autofree char *help = g_option_context_get_help(context, FALSE, NULL);
		fputs(help, stdout);
		return -VP_EHELPED;
	}
	vp_set_verbosity(quiet ? VP_QUIET : verbose ? VP_VERBOSE : VP_NORMAL);
	struct vp_guest_options *guests = syntax->guests;
	if (guests)
		VP_TRY(vp_parse_duration("--timeout", guests->timeout_text, TIMEOUTS,
					 &guests->timeout, err));
	if (guests && !syntax->operands)
		VP_TRY(choose_operands(guests, *arguments, err));
	guint operands = g_strv_length(*arguments) - 1;
	if (operands > syntax->operands)
		return vp_usage_error(
			err, "unexpected argument '%s'%s", (*arguments)[syntax->operands + 1],
			vp_option_words(syntax, "--input") ? "; the profile goes after -i" : "");
	return operands < syntax->operands ? vp_usage_error(err, "missing %s", syntax->arguments)
					   : 0;
}

int vp_finish_selection(struct vp_selection *selection, struct vp_error *err)
{
	if (!selection->profile)
		selection->profile = g_strdup(VP_DEFAULT_PROFILE);
	vp_selection_find_profile(selection);
	return vp_selection_parse(selection, err) < 0 ? -VP_EUSAGE : 0;
}

void vp_guest_options_clear(struct vp_guest_options *guests)
{
	vp_targets_clear(&guests->targets);
	g_free(guests->timeout_text);
}

struct vp_collect_options vp_guest_options_collect(const struct vp_guest_options *guests)
{
	return (struct vp_collect_options){ .may_deploy = !guests->no_deploy,
					    .may_read_memory = guests->read_memory,
					    .timeout = guests->timeout };
}

int vp_guest_options_find(const struct vp_guest_options *guests, bool with_bystanders,
			  GPtrArray **vms, struct vp_error *err)
{
	return vp_vms_find(&guests->targets, with_bystanders,
			   vp_guest_options_collect(guests).timeout, vms, err);
}

void vp_guest_options_print_access(const struct vp_guest_options *guests, const GPtrArray *vms)
{
	VP_EACH(const struct vp_vm, vm, vms) {
		struct vp_collect_options options = vp_guest_options_collect(guests);
		options.may_deploy &= vm->role == VP_VM_CHOSEN;
		struct vp_access access = vp_access_for(vm, &options);
		if (vm->refusal)
			printf("%s (pid %u): nothing would be done: %s\n", vm->name, vm->pid,
			       vm->refusal);
		else if (vp_vm_is_asked(vm))
			printf("%s (pid %u): %s\n  %s\n", vm->name, vm->pid, access.summary,
			       access.steps);
		else
			printf("%s (pid %u): not asked for, so nothing would be done\n", vm->name,
			       vm->pid);
	}
}

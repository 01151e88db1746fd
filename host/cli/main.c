#include "host/base/helper.h"
#include "host/cli/cli.h"

#include <signal.h>
#include <stdio.h>

static const struct command {
	const char *name;
	int (*run)(char ***arguments, struct vp_error *err);
	const char *summary;
} commands[] = {
	{ "record", vp_cmd_record, "Profile the host and its VMs, with guest code named" },
	{ "top", vp_cmd_top, "Watch the VMs live, down to their hottest functions" },
	{ "monitor", vp_cmd_monitor, "Record all the time, and keep a profile of each incident" },
	{ "capture", vp_cmd_capture, "Save what guests report, to inject it later" },
	{ "inject", vp_cmd_inject, "Add guest names to a perf.data" },
	{ "show", vp_cmd_show, "Print a capture file" },
	{ "list", vp_cmd_list, "List the VMs, and how each can be reached" },
	{ "doctor", vp_cmd_doctor, "Check the host and guests, and say how to mend them" },
	{ "summary", vp_cmd_summary, "Show where each VM's time went, and what slows it down" },
	{ "exits", vp_cmd_exits, "Rank VM exits by their cost and cause" },
	{ "diff", vp_cmd_diff, "Compare two profiles" },
	{ "flame", vp_cmd_flame, "Write a flame graph as one HTML page" },
	{ "export", vp_cmd_export, "Write folded stacks or a pprof profile" },
};

static void print_usage(FILE *to)
{
	fputs("Usage: virt-perf COMMAND [OPTION]...\n"
	      "Makes perf name the code that runs inside KVM guests.\n\n"
	      "  sudo virt-perf record --all -- sleep 10\n  sudo perf report\n\nCommands:\n",
	      to);
	for (size_t i = 0; i < VP_COUNT(commands); i++)
		fprintf(to, "  %-8s %s\n", commands[i].name, commands[i].summary);
	fputs("\n'virt-perf COMMAND --help' lists a command's options.\n", to);
}

static int run(const struct command *command, char **argv)
{
	/* Both become errors of the write that caused them, so that output is cleaned up. */
	signal(SIGPIPE, SIG_IGN);
	signal(SIGXFSZ, SIG_IGN);
	g_auto(GStrv) arguments = g_strdupv(argv);
	struct vp_error err = { "" };
	vp_helpers_start();
	int r = command->run(&arguments, &err);
	vp_helpers_end();
	vp_console_end_progress();
	if (r == -VP_EHELPED)
		r = 0;
	if (r == 0 && (fflush(stdout) != 0 || ferror(stdout)) && errno != EPIPE)
		r = vp_error_errno(&err, "cannot write to standard output");
	if (r == -VP_EUSAGE)
		vp_complain("%s; see 'virt-perf %s --help'", err.message, command->name);
	else if (r < 0)
		vp_complain("%s", err.message);
	return r == -VP_EUSAGE ? 2 : r < 0;
}

int main(int argc, char **argv)
{
	vp_console_open();
	const char *wanted = argc > 1 ? argv[1] : "";
	if (!strcmp(wanted, "--version") || !strcmp(wanted, "version"))
		return puts("virt-perf " VP_VERSION) < 0;
	if (!strcmp(wanted, "--help") || !strcmp(wanted, "-h") || !strcmp(wanted, "help")) {
		print_usage(stdout);
		return 0;
	}
	for (size_t i = 0; i < VP_COUNT(commands); i++)
		if (!strcmp(wanted, commands[i].name))
			return run(&commands[i], argv + 1);
	if (argc > 1)
		vp_complain("'%s' is not a command", wanted);
	print_usage(stderr);
	return 2;
}

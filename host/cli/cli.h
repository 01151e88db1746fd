/* What the subcommands share. Each takes the arguments from its own name on. */
#pragma once

#include "host/analysis/selection.h"
#include "host/cli/console.h"
#include "host/source/source.h"
#include "host/vm/find.h"

#define VP_DEFAULT_PROFILE "perf.data"
#define VP_EUSAGE 4096	/* no errno; it gives exit status 2 */
#define VP_EHELPED 4097 /* --help has ended the command, with status 0 */
#define vp_usage_error(err, ...) vp_error_set(err, VP_EUSAGE, __VA_ARGS__)

#define VP_FLAG(name, letter, place, help)                            \
	{                                                             \
		name, letter, 0, G_OPTION_ARG_NONE, place, help, NULL \
	}
/* As file names, so that no locale gets to convert them. */
#define VP_TEXT(name, letter, place, help, what)                          \
	{                                                                 \
		name, letter, 0, G_OPTION_ARG_FILENAME, place, help, what \
	}
#define VP_TEXTS(name, place, help, what)                                  \
	{                                                                  \
		name, 0, 0, G_OPTION_ARG_FILENAME_ARRAY, place, help, what \
	}

/* The rows that fill a vp_selection. vp_finish_selection() must follow the parsing. */
#define VP_SELECTION_OPTIONS(s)                                                                  \
	VP_TEXT("input", 'i', &(s)->profile, "The profile (" VP_DEFAULT_PROFILE ")", "PROFILE"), \
		VP_TEXTS("vm", &(s)->vms, "Only this VM, by name or pid; can be repeated",       \
			 "NAME"),                                                                \
		VP_TEXT("time", 0, &(s)->time, "Only this time, as in perf report", "START,END")

/* The options that choose guests and say how to connect to them. */
struct vp_guest_options {
	struct vp_targets targets;
	gboolean no_deploy, read_memory, dry_run;
	char *timeout_text;
	uint64_t timeout;
};

struct vp_syntax {
	const char *arguments, *summary;
	const GOptionEntry *options;
	struct vp_guest_options *guests; /* NULL for a command that takes no targets */
	unsigned operands;
};

/* Leaves the command's name and its operands in `*arguments`. If the command takes targets and no
 * operands, a word that names a running VM chooses it. */
int vp_parse_options(const struct vp_syntax *syntax, char ***arguments, struct vp_error *err);
/* 0 for another command's option, 1 for a flag, 2 for one that takes a value. */
unsigned vp_option_words(const struct vp_syntax *syntax, const char *word);
/* Gives a selection the default profile and parses it. Bad syntax is a usage error. */
int vp_finish_selection(struct vp_selection *selection, struct vp_error *err);
/* Adds the running VM of that name to the targets. Fails with -ESRCH if there is none. */
int vp_guest_options_choose(struct vp_guest_options *guests, const char *name,
			    struct vp_error *err);
void vp_guest_options_clear(struct vp_guest_options *guests);
int vp_guest_options_find(const struct vp_guest_options *guests, bool with_bystanders,
			  GPtrArray **vms, struct vp_error *err);
struct vp_collect_options vp_guest_options_collect(const struct vp_guest_options *guests);
/* For --dry-run. */
void vp_guest_options_print_access(const struct vp_guest_options *guests, const GPtrArray *vms);

/* Prints `rows` as JSON, or if that is NULL the text. */
void vp_print_either(json_object *rows, const GString *text);
/* Fails if writing `output` would replace the profile. */
int vp_spare_profile(const char *profile, const char *output, struct vp_error *err);

#define VP_REMEDY_TARGETS \
	"name it with --all, --vm NAME, --process PID, --socket PATH or --qga PATH"

int vp_cmd_record(char ***arguments, struct vp_error *err);
int vp_cmd_top(char ***arguments, struct vp_error *err);
int vp_cmd_monitor(char ***arguments, struct vp_error *err);
int vp_cmd_capture(char ***arguments, struct vp_error *err);
int vp_cmd_inject(char ***arguments, struct vp_error *err);
int vp_cmd_show(char ***arguments, struct vp_error *err);
int vp_cmd_list(char ***arguments, struct vp_error *err);
int vp_cmd_doctor(char ***arguments, struct vp_error *err);
int vp_cmd_summary(char ***arguments, struct vp_error *err);
int vp_cmd_exits(char ***arguments, struct vp_error *err);
int vp_cmd_flame(char ***arguments, struct vp_error *err);
int vp_cmd_export(char ***arguments, struct vp_error *err);
int vp_cmd_diff(char ***arguments, struct vp_error *err);

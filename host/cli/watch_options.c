#include "host/cli/watch_options.h"

#include "host/base/perf_tool.h"
#include "host/events/perf_command.h"

#define INTERVALS ((struct vp_span){ 100 * VP_MS, 300 * VP_SECOND })
#define MAX_FREQUENCY 10000

void vp_watch_options_clear(struct vp_watch_options *o)
{
	vp_guest_options_clear(&o->guests);
	g_free(o->interval);
	g_free(o->frequency);
	g_free(o->event);
	g_free(o->cpus);
}

static char **perf_argv(const struct vp_watch_options *o, unsigned hz, const char *perf)
{
	VP_AUTO(vp_perf_command_clear) struct vp_perf_command command = vp_perf_command_new();
	command.is_quiet = vp_verbosity() == VP_QUIET;
	g_autofree char *frequency = g_strdup_printf("-F%u", hz);
	g_autofree char *event = g_strconcat("--event=", o->event, NULL);
	vp_perf_command_take(&command, (char *[]){ frequency, NULL });
	if (o->event)
		vp_perf_command_take(&command, (char *[]){ event, NULL });
	if (o->cpus)
		vp_perf_command_take(&command, (char *[]){ (char *)"-C", o->cpus, NULL });
	if (o->call_graphs)
		vp_perf_command_take(&command, (char *[]){ (char *)"-g", NULL });
	return vp_perf_command_argv(&command, perf, "-", false);
}

int vp_watch_options_apply(const struct vp_watch_options *o, struct vp_watch_setup *setup,
			   struct vp_error *err)
{
	VP_TRY(vp_parse_duration("--interval", o->interval, INTERVALS, &setup->interval, err));
	VP_TRY(vp_parse_frequency("-F", o->frequency, MAX_FREQUENCY, &setup->frequency, err));
	g_autofree char *perf = NULL;
	VP_TRY(vp_perf_find(&perf, err));
	setup->targets = &o->guests.targets;
	setup->options = vp_guest_options_collect(&o->guests);
	setup->options.follow = setup->options.names_as_it_goes = true;
	setup->options.kernel_only = o->kernel_only;
	setup->first_interval = setup->interval;
	setup->perf_argv = perf_argv(o, setup->frequency, perf);
	return 0;
}

int vp_watch_print_access(const struct vp_watch_options *o, const struct vp_watch_setup *setup,
			  struct vp_error *err)
{
	g_autoptr(GPtrArray) vms = NULL;
	VP_TRY(vp_guest_options_find(&o->guests, true, &vms, err));
	if (setup->check.run)
		VP_TRY(setup->check.run(vms, setup->check.context, err));
	VP_EACH(struct vp_vm, vm, vms)
		vm->role = vm->role == VP_VM_CHOSEN ? VP_VM_CHOSEN : VP_VM_BYSTANDER;
	g_autofree char *line = vp_shell_words((const char *const *)setup->perf_argv);
	vp_guest_options_print_access(&o->guests, vms);
	printf("The host would run: %s\n", line);
	return 0;
}

#include "host/capture/decoder.h"
#include "host/cli/cli.h"
#include "host/model/vm_identity.h"
#include "host/symbols/kallsyms.h"

#include <fcntl.h>
#include <stdio.h>

static const char *id_text(const struct vp_buildid *id, struct vp_buildid_hex *hex)
{
	*hex = vp_buildid_hex(id);
	return id->len ? hex->text : "-";
}

static void print_region(const struct vp_region *region)
{
	static const char *const kinds[] = { "kernel", "module", "code" };
	struct vp_buildid_hex hex;
	printf("    %-6s %016" PRIx64 "-%016" PRIx64 " %6zu symbols  %-40s %s%s\n",
	       kinds[region->kind], region->start, region->end, vp_region_symbol_count(region),
	       region->symbols ? id_text(&region->symbols->id, &hex) : "-", region->name,
	       region->life.until == VP_FOREVER ? "" : " (gone)");
}

static unsigned threads_that_ran(const struct vp_timeline *timeline)
{
	g_autoptr(GHashTable) tids = g_hash_table_new(NULL, NULL);
	for (uint32_t cpu = 0; cpu < vp_timeline_cpus(timeline); cpu++) {
		VP_AUTO(vp_timeline_cursor_clear) struct vp_timeline_cursor cursor = { 0 };
		for (uint64_t time = 0; time != VP_FOREVER;) {
			struct vp_span same = VP_ALWAYS;
			uint32_t tid = vp_timeline_running(timeline, cpu, time, &cursor, &same);
			if (tid < VP_PID_LIMIT)
				g_hash_table_add(tids, GUINT_TO_POINTER(tid));
			time = same.until;
		}
	}
	return g_hash_table_size(tids);
}

static void print_boot(const struct vp_boot *boot)
{
	const struct vp_boot_info *info = vp_boot_info(boot);
	const struct vp_timeline *timeline = vp_boot_timeline(boot);
	printf("  boot %s: Linux %s %s\n", info->boot_id, info->release, info->arch);
	if (info->reference_symbol)
		printf("    text   %016" PRIx64 "-%016" PRIx64 " from %s\n", info->text.from,
		       info->text.until, info->reference_symbol);
	if (info->clock_source)
		printf("    clock  %s, error bound %.0f us\n", info->clock_source,
		       (double)vp_clock_median_error(vp_boot_clock(boot)) / 1e3);
	if (vp_timeline_cpus(timeline))
		printf("    tasks  %u threads ran on %u CPUs in %.1f s\n",
		       threads_that_ran(timeline), vp_timeline_cpus(timeline),
		       (double)(info->watched.until - info->watched.from) / 1e9);
	if (vp_kernel_core(vp_boot_kernel(boot)))
		print_region(vp_kernel_core(vp_boot_kernel(boot)));
	g_autoptr(GPtrArray) regions = vp_kernel_regions(vp_boot_kernel(boot));
	VP_EACH(const struct vp_region, region, regions)
		print_region(region);
	VP_EACH(const struct vp_dso, dso, vp_dsos_list(vp_boot_dsos(boot))) {
		struct vp_buildid_hex hex;
		if (dso->symbols)
			printf("    file   %6zu symbols  %-40s %s\n",
			       vp_symtab_count(dso->symbols->table), id_text(&dso->build_id, &hex),
			       dso->path);
	}
}

static void print_guest(const struct vp_guest *guest)
{
	const struct vp_guest_info *info = vp_guest_info(guest);
	printf("%s (pid %u)\n", info->name, info->pid);
	if (info->source)
		printf("  reached through %s\n", info->source);
	if (vp_guest_problem(guest))
		printf("  problem: %s\n", vp_guest_problem(guest));
	VP_EACH(const char, problem, vp_guest_task_problems(guest))
		printf("  problem: %s\n", problem);
	const struct vp_agent_cost *cost = &info->cost;
	if (cost->peak_resident_kib)
		printf("  agent: %" PRIu64 " KiB resident, %" PRIu64 " us of CPU in %" PRIu64
		       " us, %" PRIu64 " switches in %" PRIu64 " bytes, %" PRIu64
		       " records dropped\n",
		       cost->peak_resident_kib, cost->cpu_ns / 1000, cost->wall_ns / 1000,
		       cost->switches, info->event_bytes, cost->lost_records);
	VP_EACH(const struct vp_boot, boot, vp_guest_boots(guest))
		if (!vp_boot_info(boot)->is_rejected)
			print_boot(boot);
}

/* Returns the guests as a list for the user, which the caller frees. */
static char *list_of(const GPtrArray *guests)
{
	GString *list = g_string_new(NULL);
	VP_EACH(const struct vp_guest, guest, guests) {
		const struct vp_vm_identity vm = vp_guest_identity(guest);
		g_autofree char *word = vp_vm_name_and_pid(&vm);
		g_string_append_printf(list, "%s'%s'", list->len ? ", " : "", word);
	}
	return g_string_free(list, FALSE);
}

static int choose_guest(const struct vp_model *model, const char *path, const char *wanted,
			struct vp_guest **out, struct vp_error *err)
{
	const GPtrArray *all = vp_model_guests(model);
	g_autoptr(GPtrArray) best =
		vp_vm_best_matches(all, vp_guest_identity, wanted, VP_MATCH_GUESS);
	g_autofree char *choices = list_of(best->len ? best : all);
	if (best->len > 1)
		return vp_error_set(err, EINVAL, "%s has several VMs called '%s'; give one of: %s",
				    path, wanted, choices);
	if (!best->len)
		return vp_error_set(err, ENOENT, "%s has no VM '%s'; it has: %s", path, wanted,
				    choices);
	*out = best->pdata[0];
	return 0;
}

static int print_kallsyms(const struct vp_model *model, const char *path, const char *wanted,
			  struct vp_error *err)
{
	struct vp_guest *guest = NULL;
	VP_TRY(choose_guest(model, path, wanted, &guest, err));
	struct vp_guest_info *info = vp_guest_info(guest);
	const struct vp_boot *boot = vp_guest_last_boot(guest);
	if (!boot || !vp_kernel_core(vp_boot_kernel(boot)))
		return vp_error_set(
			err, ENODATA, "%s has no kernel symbols of %s: %s", path, info->name,
			vp_guest_problem(guest) ? vp_guest_problem(guest) : "it was not reached");
	char *text = vp_buffer_text(&info->kallsyms);
	for (struct vp_kallsyms_line line; vp_kallsyms_next(&text, &line);) {
		g_autofree char *symbol = g_strdup_printf("%c %s", line.type, line.name);
		g_autofree char *shown = vp_printable(symbol, VP_SYMBOL_NAME_MAX);
		g_autofree char *owner =
			line.owner ? vp_printable(line.owner, VP_SYMBOL_NAME_MAX) : NULL;
		printf("%0*" PRIx64 " %s%s%s%s\n", line.digits, line.address, shown,
		       owner ? "\t[" : "", owner ? owner : "", owner ? "]" : "");
	}
	return 0;
}

int vp_cmd_show(char ***arguments, struct vp_error *err)
{
	g_autofree char *kallsyms_of = NULL;
	const GOptionEntry options[] = {
		VP_TEXT("kallsyms", 0, &kallsyms_of,
			"Print a VM's symbols, by its name or pid, as /proc/kallsyms", "VM"),
		{ 0 }
	};
	VP_TRY(vp_parse_options(
		&(struct vp_syntax){ "FILE", "Prints a capture file.", options, NULL, 1 },
		arguments, err));
	const char *path = (*arguments)[1];
	VP_AUTO(vp_closep) int fd = open(path, O_RDONLY | O_CLOEXEC);
	if (fd < 0)
		return vp_error_errno(err, "cannot open %s", path);
	VP_AUTO(vp_model_freep) struct vp_model *model = vp_model_new();
	const struct vp_decoder_options decoding = { .timebase = VP_RAW_TIMEBASE,
						     .keep_kallsyms = kallsyms_of };
	VP_TRY(vp_capture_load(&(struct vp_capture_input){ fd, path }, 1, &decoding, model, err));
	if (kallsyms_of)
		return print_kallsyms(model, path, kallsyms_of, err);
	printf("capture format %d, %u VMs\n", VP_CAPTURE_VERSION, vp_model_guests(model)->len);
	VP_EACH(const struct vp_guest, guest, vp_model_guests(model))
		print_guest(guest);
	return 0;
}

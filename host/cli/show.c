#include "host/cli/cli.h"
#include "host/guest/capture_load.h"
#include "host/guest/kallsyms.h"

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
	       kinds[region->kind], region->start, region->end, vp_symtab_count(region->symbols),
	       id_text(&region->symbols->id, &hex), region->name,
	       region->life.until == VP_FOREVER ? "" : " (gone)");
}

static void print_boot(const struct vp_boot *boot)
{
	printf("  boot %s: Linux %s %s\n", boot->id, boot->release, boot->arch);
	if (boot->reference_symbol)
		printf("    text   %016" PRIx64 "-%016" PRIx64 " from %s\n", boot->text.from,
		       boot->text.until, boot->reference_symbol);
	if (boot->clock_source)
		printf("    clock  %s, error bound %.0f us\n", boot->clock_source,
		       (double)vp_clock_median_error(boot->clock) / 1e3);
	if (boot->cpus->len)
		printf("    tasks  %u threads ran on %u CPUs in %.1f s\n",
		       g_hash_table_size(boot->ran), boot->cpus->len,
		       (double)(boot->watched.until - boot->watched.from) / 1e9);
	if (boot->kernel->core)
		print_region(boot->kernel->core);
	VP_EACH(const struct vp_region, region, boot->kernel->regions)
		print_region(region);
	VP_EACH(const struct vp_file, file, boot->files) {
		struct vp_buildid_hex hex;
		if (file->symbols)
			printf("    file   %6zu symbols  %-40s %s\n",
			       vp_symtab_count(file->symbols), id_text(&file->id, &hex),
			       file->path);
	}
}

static void print_guest(const struct vp_guest *guest)
{
	printf("%s (pid %u)\n", guest->name, guest->pid);
	const char *const notes[][2] = { { "reached through", guest->route },
					 { "problem:", guest->problem },
					 { "problem:", guest->task_problem } };
	for (size_t i = 0; i < VP_COUNT(notes); i++)
		if (notes[i][1])
			printf("  %s %s\n", notes[i][0], notes[i][1]);
	const struct vp_agent_cost *cost = &guest->cost;
	if (cost->peak_resident_kib)
		printf("  agent: %" PRIu64 " KiB resident, %" PRIu64 " us of CPU in %" PRIu64
		       " us, %" PRIu64 " switches in %" PRIu64 " bytes, %" PRIu64
		       " records dropped\n",
		       cost->peak_resident_kib, cost->cpu_ns / 1000, cost->wall_ns / 1000,
		       cost->switches, guest->event_bytes, cost->lost_records);
	VP_EACH(const struct vp_boot, boot, guest->boots)
		print_boot(boot);
}

static int print_kallsyms(const struct vp_guests *guests, const char *path, const char *wanted,
			  struct vp_error *err)
{
	g_autoptr(GString) names = g_string_new(NULL);
	VP_EACH(struct vp_guest, guest, guests->list) {
		g_autofree char *pid = g_strdup_printf("%u", guest->pid);
		g_string_append_printf(names, "%s%s", names->len ? ", " : "", guest->name);
		if (strcmp(wanted, guest->name) != 0 && strcmp(wanted, pid) != 0)
			continue;
		const struct vp_boot *boot = vp_guest_last_boot(guest);
		if (!boot || !boot->kernel->core)
			return vp_error_set(err, ENODATA, "%s has no kernel symbols of %s: %s",
					    path, guest->name,
					    guest->problem ? guest->problem : "it was not reached");
		char *text = vp_buffer_text(&guest->kallsyms);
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
	return vp_error_set(err, ENOENT, "%s has no VM '%s'; it has: %s", path, wanted, names->str);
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
	VP_AUTO(vp_guests_freep) struct vp_guests *guests = vp_guests_new();
	const struct vp_load_options load = { .timebase = { .known = true,
							    .clock = CLOCK_MONOTONIC_RAW },
					      .keep_kallsyms = kallsyms_of };
	VP_TRY(vp_capture_load(&(struct vp_capture_input){ fd, path }, 1, &load, guests, err));
	if (kallsyms_of)
		return print_kallsyms(guests, path, kallsyms_of, err);
	printf("capture format %d, %u VMs\n", VP_CAPTURE_VERSION, guests->list->len);
	VP_EACH(const struct vp_guest, guest, guests->list)
		print_guest(guest);
	return 0;
}

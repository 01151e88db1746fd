#include "host/capture/kernel_decoder.h"

#include "host/symbols/kallsyms.h"

void vp_kernel_decoder_clear(struct vp_kernel_decoder *d)
{
	vp_buffer_clear(&d->text);
	d->is_too_long = false;
}

void vp_kernel_decoder_add_text(struct vp_kernel_decoder *d, struct vp_cursor payload)
{
	d->is_too_long |= (d->text.len + payload.left) >> 20 >= VP_MAX_KALLSYMS_MIB;
	if (d->is_too_long)
		vp_buffer_clear(&d->text);
	else
		vp_buffer_put(&d->text, payload.at, payload.left);
}

static void keep(struct vp_buffer *snapshot, struct vp_buffer *kept)
{
	/* Later snapshots of a boot hold only the lines with a module's name, which come last. */
	const char *text = vp_buffer_text(snapshot);
	bool has_core = strcspn(text, "\n") < strcspn(text, "[");
	const char *modules = has_core ? NULL : strstr(vp_buffer_text(kept), "\t[");
	while (modules && modules > (char *)kept->data && modules[-1] != '\n')
		modules--;
	kept->len = has_core ? 0 : modules ? (size_t)(modules - (char *)kept->data) : kept->len;
	vp_buffer_put(kept, snapshot->data, snapshot->len);
}

/* A snapshot that cannot be used counts as an empty one, since the modules may have changed. */
static struct vp_snapshot *parse(struct vp_kernel_decoder *d, const GArray *parts,
				 struct vp_guest *guest)
{
	struct vp_snapshot *snapshot = NULL;
	struct vp_error err;
	int r;
	if (d->is_too_long)
		r = vp_error_set(&err, EFBIG, "it is past the limit of %d MiB of kallsyms",
				 VP_MAX_KALLSYMS_MIB);
	else if ((vp_guest_symbol_bytes(guest) + d->text.len) >> 20 >= VP_MAX_SYMBOL_MIB)
		r = vp_error_set(&err, EFBIG, "it is past the limit of %d MiB of symbols",
				 VP_MAX_SYMBOL_MIB);
	else
		r = vp_kallsyms_parse(vp_buffer_text(&d->text), parts, &snapshot, &err);
	if (r == -EPERM)
		vp_guest_add_problem(guest, VP_PROBLEM_SYMBOLS,
				     "the guest hides its kernel addresses; for kernel names, set "
				     "sysctl kernel.kptr_restrict to 0 or 1 in it");
	else if (r < 0)
		vp_guest_add_problem(guest, VP_PROBLEM_SYMBOLS, "%s", err.message);
	return r < 0 ? vp_snapshot_new() : snapshot;
}

bool vp_kernel_decoder_apply(struct vp_kernel_decoder *d, struct vp_cursor c,
			     const struct vp_clock *clock, struct vp_guest *guest,
			     struct vp_boot *boot, struct vp_symbol_pool *pool, bool keep_text)
{
	struct vp_boot_info *info = vp_boot_info(boot);
	struct vp_kernel_report report;
	if (!vp_kernel_report_decode(&c, &report))
		return false;
	g_autoptr(GArray) parts = g_array_new(FALSE, FALSE, sizeof(struct vp_kernel_part));
	for (struct vp_kernel_part part; c.left && vp_kernel_part_decode(&c, &part);) {
		/* Without a clock in common, a load before the capture must not count as a change.
		 */
		part.loaded_at =
			part.loaded_at && info->is_timed ? vp_clock_map(clock, part.loaded_at) : 0;
		g_array_append_val(parts, part);
	}
	if (keep_text)
		keep(&d->text, &vp_guest_info(guest)->kallsyms);
	VP_AUTO(vp_snapshot_freep) struct vp_snapshot *snapshot = parse(d, parts, guest);
	vp_kernel_decoder_clear(d);

	if (snapshot->core) {
		snapshot->core->symbols->id = report.id;
		vp_region_share_symbols(snapshot->core, pool);
	}
	VP_EACH(struct vp_region, region, snapshot->others)
		vp_region_share_symbols(region, pool);
	if (report.text_start) {
		info->reference_symbol =
			strcmp(report.reference_symbol, "_stext") != 0 ? "_text" : "_stext";
		info->text = (struct vp_span){ report.text_start, report.text_end };
	}
	struct vp_span taken = { vp_clock_map(clock, report.began),
				 vp_clock_map(clock, report.ended) };
	vp_boot_apply_events(boot, taken.from);
	vp_kernel_apply(vp_boot_kernel(boot), snapshot, taken);
	return true;
}

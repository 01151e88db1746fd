#include "host/cli/missing_names.h"

#include "host/base/files.h"
#include "host/events/perf_command.h"
#include "host/symbols/distributions.h"

#define FILES_SHOWN 5

static uint64_t without_real_name(const struct vp_file_stats *file)
{
	return file->samples[VP_NAMED_BY_BOUNDS] + file->samples[VP_UNNAMED_NO_SYMBOLS] +
	       file->samples[VP_UNNAMED_NO_FUNCTION];
}

static int by_cost(const void *left, const void *right)
{
	const struct vp_file_stats *a = left, *b = right;
	int order = vp_compare(without_real_name(b), without_real_name(a));
	order = order ? order : strcmp(a->path, b->path);
	return order ? order : memcmp(a->build_id.bytes, b->build_id.bytes, VP_BUILDID_MAX);
}

static void say_remedy(const struct vp_guest *guest, const char *profile)
{
	struct vp_debug_advice advice = vp_debug_advice_for(&vp_guest_info(guest)->os);
	g_autofree char *command = vp_shell_words((const char *[]){
		"virt-perf", "inject", "-i", vp_is_stream(profile) ? "PROFILE" : profile, NULL });
	const char *asked = g_getenv("DEBUGINFOD_URLS");
	bool has_server = advice.server && !(asked && strstr(asked, advice.server));
	if (has_server)
		vp_note("  for their names, run: DEBUGINFOD_URLS=%s %s", advice.server, command);
	vp_note("  %s unpack their %s into DIR, and run: %s --debug-dir DIR",
		has_server ? "or" : "for their names,", advice.packages, command);
}

void vp_say_missing_names(const struct vp_guest_stats *stats, const char *profile)
{
	g_autoptr(GList) files = g_list_sort(g_hash_table_get_keys(stats->files), by_cost);
	unsigned count = 0;
	bool has_build_id = false;
	for (const GList *link = files; link && without_real_name(link->data); link = link->next) {
		const struct vp_file_stats *file = link->data;
		/* No distribution has debug files for it, and it is not what the user is after. */
		if (g_str_has_suffix(file->path, "/virt-perf-agent"))
			continue;
		if (!count)
			vp_note("  files with the most samples that lack a real name:");
		vp_diagnose(count++ < FILES_SHOWN ? VP_DIAGNOSTIC_NOTE : VP_DIAGNOSTIC_DETAIL, NULL,
			    "  %9" PRIu64 "  %s, %s%s", without_real_name(file), file->path,
			    file->build_id.len ? "build-id " : "no build-id",
			    vp_buildid_hex(&file->build_id).text);
		has_build_id |= file->build_id.len > 0;
	}
	if (count > FILES_SHOWN)
		vp_note("  %u such files in all; -v lists them", count);
	if (has_build_id)
		say_remedy(stats->guest, profile);
}

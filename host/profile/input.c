#include "host/profile/input.h"

#include "host/base/string_hash.h"
#include "host/profile/fit.h"
#include "host/profile/manifest.h"
#include "host/profile/output.h"

int vp_profile_check(const struct vp_reader *profile, struct vp_error *err)
{
	const char *directory = vp_reader_info(profile)->directory;
	if (!directory)
		return 0;
	g_autoptr(GHashTable) unlisted =
		g_hash_table_new_full(vp_string_hash, g_str_equal, g_free, NULL);
	VP_TRY(vp_manifest_check(directory, unlisted, err));
	/* No release has written this file without a manifest. */
	if (g_hash_table_contains(unlisted, VP_THREADS_DATA))
		return vp_sidecar_misfits(directory, VP_THREADS_DATA, err);
	return vp_sidecars_check_fit(profile, unlisted, err);
}

static bool has_threads(const struct vp_reader *profile)
{
	const char *directory = vp_reader_info(profile)->directory;
	g_autofree char *path =
		directory ? g_build_filename(directory, VP_THREADS_DATA, NULL) : NULL;
	return path && access(path, F_OK) == 0;
}

/* perf always writes all four features, and extracting leaves out the host's name. */
bool vp_profile_is_extracted(const struct vp_reader *profile)
{
	const struct vp_header *h = vp_reader_header(profile);
	return has_threads(profile) ||
	       (h->features[VP_FEATURE_VERSION] && h->features[VP_FEATURE_ARCH] &&
		h->features[VP_FEATURE_NRCPUS] && !h->features[VP_FEATURE_HOSTNAME]);
}

int vp_profile_open(const char *path, struct vp_reader **out, struct vp_error *err)
{
	VP_AUTO(vp_reader_freep) struct vp_reader *reader = NULL;
	VP_TRY(vp_reader_open_stored(path, &reader, err));
	VP_TRY(vp_profile_check(reader, err));
	if (has_threads(reader))
		return vp_reader_open_beside(reader, VP_THREADS_DATA, out, err);
	/* The host's work was taken out, so its share is unknown and not 0. */
	if (vp_profile_is_extracted(reader))
		VP_EACH(struct vp_evsel, event, vp_reader_header(reader)->events)
			event->attr.exclude_host = true;
	*out = g_steal_pointer(&reader);
	return 0;
}

int vp_profile_reopen_data(const struct vp_reader *profile, struct vp_reader **out,
			   struct vp_error *err)
{
	return has_threads(profile) ? vp_reader_open_beside(profile, "data", out, err)
				    : vp_reader_reopen(profile, out, err);
}

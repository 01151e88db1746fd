/* Which files were hit is decided without their processes, to keep the hot path short: a file
 * counts if a page of any of its maps was. This rule can only add a file that was not hit, and with
 * random addresses it seldom does.
 *
 * Reading /proc/kallsyms and a VMM's symbols takes as long as injecting 100 MB. For a large
 * recording, a thread therefore reads them during the injection, for the files that the first
 * megabytes have hit. */
#include "host/inject/host_symbols.h"

#include "host/base/files.h"
#include "host/import/kernel_maps.h"
#include "host/symbols/file_store.h"

#include <sys/stat.h>

#define WORTH_A_THREAD (16 << 20)
/* A file that is mapped more often counts as hit, so that memory does not grow with the maps. */
#define MAX_MAPS_OF_FILE 256

struct mapped_file {
	const struct vp_stored_file *file;
	GArray *pages; /* vp_span */
};

struct host_symbols {
	struct vp_host_symbols hot;
	const struct vp_reader *reader;
	const struct vp_output *output;
	const char *kallsyms;
	struct vp_kernel_maps *kernel;
	struct vp_file_store *store;
	GPtrArray *files; /* mapped_file */

	GThread *head_start;
	struct vp_reader *head_start_reader;
	bool head_start_saved_kernel;
};

static void free_mapped_file(void *file)
{
	g_array_unref(((struct mapped_file *)file)->pages);
	g_free(file);
}

static struct host_symbols *create(const struct vp_reader *reader, const struct vp_output *output,
				   const char *kallsyms)
{
	struct host_symbols *h = g_new(struct host_symbols, 1);
	*h = (struct host_symbols){ .hot = { g_new0(uint64_t, VP_HIT_PAGES / 64) },
				    .reader = reader,
				    .output = output,
				    .kallsyms = kallsyms,
				    .kernel = vp_kernel_maps_new(vp_reader_header(reader), 0),
				    .store = vp_file_store_new(reader),
				    .files = g_ptr_array_new_with_free_func(free_mapped_file) };
	return h;
}

static void await_head_start(struct host_symbols *h)
{
	if (h->head_start)
		g_thread_join(g_steal_pointer(&h->head_start));
	g_clear_pointer(&h->head_start_reader, vp_reader_free);
}

void vp_host_symbols_free(struct vp_host_symbols *symbols)
{
	struct host_symbols *h = (struct host_symbols *)symbols;
	if (!h)
		return;
	await_head_start(h);
	g_ptr_array_unref(h->files);
	vp_file_store_free(h->store);
	vp_kernel_maps_free(h->kernel);
	g_free(h->hot.hit_pages);
	g_free(h);
}

void vp_host_symbols_note(struct vp_host_symbols *symbols, const struct vp_record *record)
{
	struct host_symbols *h = (struct host_symbols *)symbols;
	struct vp_task_event map;
	struct vp_file_identity identity;
	if (record->type != PERF_RECORD_MMAP && record->type != PERF_RECORD_MMAP2)
		return;
	vp_kernel_maps_note(h->kernel, record);
	if (vp_record_cpumode(record) != PERF_RECORD_MISC_USER ||
	    !vp_sideband_parse(record->type, record->misc, vp_record_body(record), &map, &identity))
		return;
	struct vp_stored_file *file = vp_file_store_get(h->store, 0, &map, &identity);
	struct mapped_file *mapped = file->user_data;
	if (!mapped) {
		mapped = file->user_data = g_new(struct mapped_file, 1);
		*mapped = (struct mapped_file){ file,
						g_array_new(FALSE, FALSE, sizeof(struct vp_span)) };
		g_ptr_array_add(h->files, mapped);
	}
	struct vp_span pages = { map.start >> VP_HIT_PAGE_SHIFT,
				 vp_add_sat(map.start, map.len + (1 << VP_HIT_PAGE_SHIFT) - 1) >>
					 VP_HIT_PAGE_SHIFT };
	if (mapped->pages->len < MAX_MAPS_OF_FILE)
		g_array_append_val(mapped->pages, pages);
}

static bool was_hit(const struct host_symbols *h, const struct mapped_file *mapped)
{
	for (guint i = 0; i < mapped->pages->len; i++) {
		struct vp_span pages = g_array_index(mapped->pages, struct vp_span, i);
		if (pages.until - pages.from >= VP_HIT_PAGES / 64)
			return true;
		for (uint64_t page = pages.from; page < pages.until; page++)
			if (h->hot.hit_pages[page % VP_HIT_PAGES / 64] >> page % 64 & 1)
				return true;
	}
	return mapped->pages->len == MAX_MAPS_OF_FILE;
}

/* perf takes a file without a build-id from its path, on whatever machine it runs. */
static void list_build_id(const struct host_symbols *h, const char *path, struct vp_buildid id)
{
	const struct vp_build_id_entry entry = { PERF_RECORD_MISC_USER, UINT32_MAX, id, path };
	if (id.len && strlen(path) < PATH_MAX)
		vp_build_id_put(&entry, vp_header_edit_feature(vp_reader_header(h->reader),
							       VP_FEATURE_BUILD_ID));
}

static int save_files(struct host_symbols *h, struct vp_error *err)
{
	if (vp_kernel_maps_is_this_boot(h->kernel))
		vp_file_store_trust_boot(h->store);
	VP_EACH(const struct mapped_file, mapped, h->files) {
		if (!was_hit(h, mapped))
			continue;
		VP_TRY(vp_file_store_save(h->store, mapped->file, h->output->staging, err));
		list_build_id(h, mapped->file->path,
			      vp_file_store_unlisted_id(h->store, mapped->file));
	}
	return 0;
}

/* Returns 1 if the profile has the kernel's symbols afterwards, and 0 if it does not. */
static int save_kernel(const struct host_symbols *h, struct vp_error *err)
{
	g_autofree char *path = g_build_filename(h->output->staging, VP_HOST_KALLSYMS, NULL);
	g_autofree char *folder = g_path_get_dirname(path);
	struct stat st;
	if (!h->kallsyms && stat(path, &st) == 0 && st.st_size)
		return 1;
	VP_AUTO_BUFFER text = { 0 };
	if (h->kallsyms)
		VP_TRY(vp_kernel_maps_fit(h->kernel, h->kallsyms, &text, err));
	else
		vp_kernel_maps_find_symbols(h->kernel, &text);
	/* perf checks the reader's kallsyms against a build-id in the header, but not against one
	 * in the kernel's map. An empty file keeps perf from using the reader's kallsyms. */
	if (!text.len &&
	    (!vp_kernel_maps_id(h->kernel).len ||
	     vp_listed_build_id(vp_reader_header(h->reader), 0, VP_HOST_KERNEL_NAME).len))
		return 0;
	/* A link that came with the input can lead anywhere. */
	if (g_file_test(folder, G_FILE_TEST_IS_SYMLINK))
		unlink(folder);
	VP_TRY(vp_save_file(path, text.data, text.len, err));
	return text.len > 0;
}

/* What fails here is tried again, and reported, by vp_host_symbols_save(). */
static void *save_first_megabytes(void *injection)
{
	struct host_symbols *whole = injection;
	struct vp_reader *reader = whole->head_start_reader;
	struct host_symbols *h = create(reader, whole->output, whole->kallsyms);
	struct vp_error ignored;
	for (struct vp_cursor batch; vp_reader_peek(reader, &batch, &ignored) == 0 && batch.left;) {
		for (struct vp_record record; vp_batch_next(&batch, &record);) {
			if (record.type != PERF_RECORD_SAMPLE) {
				vp_host_symbols_note(&h->hot, &record);
				continue;
			}
			const struct vp_evsel *evsel =
				vp_header_owner(vp_reader_header(reader), &record)->event;
			if (!vp_record_is_guest(&record) && record.size >= evsel->at.end)
				vp_host_symbols_see(&h->hot, evsel, &record);
		}
	}
	/* perf has written all of the kernel's maps before any process's. */
	whole->head_start_saved_kernel = h->files->len && save_kernel(h, &ignored) > 0;
	/* It is not known yet whether a path has had only one file, so the header's build-ids
	 * cannot be used.
	 */
	vp_header_drop_feature(vp_reader_header(reader), VP_FEATURE_BUILD_ID);
	save_files(h, &ignored);
	vp_host_symbols_free(&h->hot);
	return NULL;
}

struct vp_host_symbols *vp_host_symbols_new(const struct vp_reader *reader,
					    const struct vp_output *output, const char *kallsyms)
{
	if (output->layout != VP_LAYOUT_DIRECTORY) {
		if (kallsyms)
			vp_warn("%s has a place only in a directory, and is left out", kallsyms);
		return NULL;
	}
	struct host_symbols *h = create(reader, output, kallsyms);
	const struct vp_reader_info *input = vp_reader_info(reader);
	struct vp_error ignored;
	if (input->rereadable && input->size >= WORTH_A_THREAD &&
	    (kallsyms || vp_recorded_here(vp_reader_header(reader))) &&
	    vp_reader_reopen(reader, &h->head_start_reader, &ignored) == 0)
		h->head_start = g_thread_try_new("host symbols", save_first_megabytes, h, NULL);
	return &h->hot;
}

int vp_host_symbols_save(struct vp_host_symbols *symbols, struct vp_error *err)
{
	struct host_symbols *h = (struct host_symbols *)symbols;
	const struct vp_reader_info *input = vp_reader_info(h->reader);
	vp_progress(NULL, "saving the host's symbols", 0, 0, NULL);
	await_head_start(h);
	int saved = h->head_start_saved_kernel ? 1 : save_kernel(h, err);
	/* A pipe cannot be injected again, so its samples matter more than these names. */
	if (saved < 0 && h->kallsyms && !input->rereadable)
		vp_warn("%s", err->message);
	else if (saved < 0)
		return saved;
	else if (!saved && vp_kernel_maps_has_core(h->kernel))
		vp_note("%s lacks the symbols of the host's kernel%s; give that host's "
			"/proc/kallsyms with --kallsyms",
			h->output->path,
			vp_kernel_maps_id(h->kernel).len ? ""
							 : ", and perf will wrongly show those of "
							   "whatever machine reads it");
	return save_files(h, err);
}

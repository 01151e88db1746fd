#include "host/recorder/ring.h"

#include "host/base/files.h"
#include "host/counters/journal.h"
#include "host/perfdata/format.h"
#include "host/profile/output.h"
#include "host/profile/tables.h"

#include <fcntl.h>
#include <stdio.h>
#include <sys/file.h>
#include <sys/stat.h>

/* A run that checks whether a ring is live holds its lock for a moment. flock() has no timeout, so
 * the lock is tried a few times. */
#define LOCK_ATTEMPTS 5
#define LOCK_PAUSE_US 20000
#define SCRATCH_FOLDER "virt-perf-top-"
#define STALLED_AFTER (5 * VP_SECOND)
/* All that a ring holds beside its table. */
#define NUMBERED \
	"+([0-9])@(" VP_RING_RECORDS "|" VP_RING_COUNTERS "|" VP_RING_CAPTURE "?(.partial))"
/* A kill can leave one of these under the name that it has while it is written. */
#define SAVED "@(" VP_RING_HEADER "|" VP_RING_KALLSYMS "|" VP_TRIGGER_TABLE ")?(" VP_UNFINISHED ")"
/* The ring of a 0.2.0 monitor has this too. */
#define OLD_PIPE "requests"
#define CONTENTS                                                                                   \
	"@(" NUMBERED "|" SAVED "|" OLD_PIPE "|" VP_RING_HEARTBEAT "|" VP_RING_TABLE VP_UNFINISHED \
	")"

/* A segment from its start, or a capture up to its end. */
struct piece {
	char *path; /* of a segment, without the ending */
	uint64_t time, bytes;
};

struct vp_ring {
	char *path;
	int lock, heartbeat;
	int records, counters; /* of the present segment */
	struct vp_journal *journal;
	uint64_t numbers_used, bytes, state_bytes;
	GQueue segments, captures; /* oldest first */
};

static int open_directory(const char *path)
{
	return open(path, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
}

/* A name proves nothing, so the table has to be a ring's. One that a crash has damaged is known by
 * the header beside it. */
static bool is_ring(const char *path)
{
	g_autofree char *table = g_build_filename(path, VP_RING_TABLE, NULL);
	g_autoptr(json_object) rows = NULL;
	struct vp_error ignored;
	g_autofree char *header = g_build_filename(path, VP_RING_HEADER, NULL);
	if (!vp_file_begins_with(table, ""))
		return false;
	return vp_file_begins_with(header, VP_PERF_MAGIC) ||
	       (vp_table_load(path, VP_RING_TABLE, &rows, &ignored) == 0 &&
		vp_json_number(json_object_array_get_idx(rows, 0), "keep_ns"));
}

enum vp_ring_state vp_ring_state_at(const char *path)
{
	VP_AUTO(vp_closep) int fd = open_directory(path);
	if (fd < 0 || !is_ring(path))
		return VP_RING_ABSENT;
	return flock(fd, LOCK_SH | LOCK_NB) < 0 ? VP_RING_LIVE : VP_RING_LEFT;
}

bool vp_ring_is_stalled(const char *path)
{
	g_autofree char *text = vp_read_text(path, VP_RING_HEARTBEAT);
	uint64_t beat = text ? g_ascii_strtoull(text, NULL, 10) : 0;
	return beat && vp_now() > beat + STALLED_AFTER;
}

bool vp_ring_has_begun(const char *path)
{
	g_autoptr(GPtrArray) segments = vp_list_matching(path, "*" VP_RING_RECORDS);
	return segments->len;
}

char *vp_host_boot_id(void)
{
	char *id = vp_read_text("/proc/sys/kernel/random", "boot_id");
	return id ? g_strchomp(id) : g_strdup("");
}

static bool take_lock(int fd)
{
	for (unsigned attempts = 1; flock(fd, LOCK_EX | LOCK_NB) < 0; attempts++) {
		if (attempts == LOCK_ATTEMPTS)
			return false;
		g_usleep(LOCK_PAUSE_US);
	}
	return true;
}

static void delete_contents(const char *path)
{
	g_autoptr(GPtrArray) files = vp_list_matching(path, CONTENTS);
	VP_EACH(const char, file, files)
		unlink(file);
}

/* A user may have made the directory, as to mount a disk there. */
static bool has_borrowed_directory(const char *path)
{
	g_autoptr(json_object) rows = NULL;
	struct vp_error ignored;
	return vp_table_load(path, VP_RING_TABLE, &rows, &ignored) == 0 &&
	       vp_json_flag(json_object_array_get_idx(rows, 0), "directory_stays");
}

void vp_ring_remove(const char *path)
{
	VP_AUTO(vp_closep) int fd = open_directory(path);
	if (fd < 0 || !is_ring(path) || !take_lock(fd))
		return;
	bool stays = has_borrowed_directory(path);
	delete_contents(path);
	/* Beside a user's file the table stays, so that the next monitor knows the directory. */
	g_autoptr(GPtrArray) left = vp_list_matching(path, "*");
	if (left->len == 1 && unlinkat(fd, VP_RING_TABLE, 0) == 0 && !stays)
		rmdir(path);
}

static int lock_and_empty(struct vp_ring *ring, struct vp_error *err)
{
	if ((mkdir(ring->path, 0700) < 0 && errno != EEXIST) ||
	    (ring->lock = open_directory(ring->path)) < 0)
		return vp_error_errno(err, "cannot create %s", ring->path);
	if (!take_lock(ring->lock))
		return vp_error_set(err, EBUSY,
				    "another monitor records into %s; stop it, or choose "
				    "another directory with -o",
				    ring->path);
	g_autoptr(GPtrArray) others =
		vp_list_matching(ring->path, "!(" VP_RING_TABLE VP_UNFINISHED ")");
	if (others->len && !is_ring(ring->path))
		return vp_error_set(err, EEXIST,
				    "%s holds files that are not a monitor's; choose another "
				    "directory with -o",
				    ring->path);
	delete_contents(ring->path);
	return 0;
}

static int set_up(struct vp_ring *ring, uint64_t keep, struct vp_error *err)
{
	bool stays = is_ring(ring->path) ? has_borrowed_directory(ring->path)
					 : access(ring->path, F_OK) == 0;
	VP_TRY(lock_and_empty(ring, err));
	g_autofree char *boot_id = vp_host_boot_id();
	json_object *rows = json_object_new_array(), *row = json_object_new_object();
	vp_json_set_number(row, "keep_ns", keep);
	vp_json_set_text(row, "boot_id", boot_id);
	if (stays)
		json_object_object_add(row, "directory_stays", json_object_new_boolean(true));
	json_object_array_add(rows, row);
	VP_TRY(vp_table_save(ring->path, VP_RING_TABLE, rows, err));
	ring->heartbeat = openat(ring->lock, VP_RING_HEARTBEAT,
				 O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
	if (ring->heartbeat < 0)
		return vp_error_errno(err, "cannot create %s/" VP_RING_HEARTBEAT, ring->path);
	vp_ring_beat(ring);
	return 0;
}

/* The number only grows, so it covers the last one. */
void vp_ring_beat(struct vp_ring *ring)
{
	lseek(ring->heartbeat, 0, SEEK_SET);
	dprintf(ring->heartbeat, "%" PRIu64 "\n", vp_now());
}

int vp_ring_create(const char *path, uint64_t keep, struct vp_ring **out, struct vp_error *err)
{
	struct vp_ring *ring = g_new(struct vp_ring, 1);
	*ring = (struct vp_ring){
		.path = g_strdup(path), .lock = -1, .heartbeat = -1, .records = -1, .counters = -1
	};
	int r = set_up(ring, keep, err);
	if (r < 0)
		vp_ring_free(ring);
	else
		*out = ring;
	return r;
}

static void free_piece(void *piece)
{
	g_free(((struct piece *)piece)->path);
	g_free(piece);
}

void vp_ring_free(struct vp_ring *ring)
{
	if (!ring)
		return;
	vp_closep(&ring->records);
	vp_closep(&ring->counters);
	vp_journal_free(ring->journal);
	vp_closep(&ring->heartbeat);
	vp_closep(&ring->lock);
	g_queue_clear_full(&ring->segments, free_piece);
	g_queue_clear_full(&ring->captures, free_piece);
	g_free(ring->path);
	g_free(ring);
}

int vp_ring_put_file(struct vp_ring *ring, const char *name, struct vp_cursor bytes,
		     struct vp_error *err)
{
	g_autofree char *path = g_build_filename(ring->path, name, NULL);
	ring->bytes += bytes.left;
	return vp_save_file(path, bytes.at, bytes.left, err);
}

static char *next_path(struct vp_ring *ring, const char *ending)
{
	return g_strdup_printf("%s/%010" PRIu64 "%s", ring->path, ++ring->numbers_used, ending);
}

static int append(struct vp_ring *ring, int fd, const void *data, size_t len, struct vp_error *err)
{
	((struct piece *)ring->segments.tail->data)->bytes += len;
	ring->bytes += len;
	int r = vp_write_all(fd, data, len);
	return r < 0 ? vp_error_set(err, -r, "cannot write to %s: %s", ring->path, g_strerror(-r))
		     : 0;
}

static int create_part(const struct piece *segment, const char *ending, int *fd,
		       struct vp_error *err)
{
	g_autofree char *path = g_strconcat(segment->path, ending, NULL);
	vp_closep(fd);
	*fd = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
	return *fd < 0 ? vp_error_errno(err, "cannot create %s", path) : 0;
}

int vp_ring_begin_segment(struct vp_ring *ring, uint64_t time, struct vp_cursor state,
			  struct vp_error *err)
{
	const struct piece segment = { next_path(ring, ""), time, 0 };
	g_queue_push_tail(&ring->segments, g_memdup2(&segment, sizeof(segment)));
	vp_journal_free(ring->journal);
	ring->journal = vp_journal_new();
	VP_TRY(create_part(&segment, VP_RING_COUNTERS, &ring->counters, err));
	VP_TRY(create_part(&segment, VP_RING_RECORDS, &ring->records, err));
	VP_TRY(vp_ring_put_records(ring, state, err));
	ring->state_bytes = state.left;
	const uint64_t end_of_state =
		vp_record_header(VP_RECORD_FINISHED_ROUND, 0, VP_RECORD_HEADER_SIZE);
	return append(ring, ring->records, &end_of_state, sizeof(end_of_state), err);
}

int vp_ring_put_records(struct vp_ring *ring, struct vp_cursor records, struct vp_error *err)
{
	return append(ring, ring->records, records.at, records.left, err);
}

int vp_ring_put_reading(struct vp_ring *ring, const struct vp_reading *reading,
			struct vp_error *err)
{
	VP_AUTO_BUFFER bytes = { 0 };
	vp_journal_put(ring->journal, reading, &bytes);
	return append(ring, ring->counters, bytes.data, bytes.len, err);
}

char *vp_ring_capture_path(struct vp_ring *ring)
{
	return next_path(ring, VP_RING_CAPTURE);
}

void vp_ring_retire_capture(struct vp_ring *ring, const char *path)
{
	const struct piece capture = { g_strdup(path), vp_now(), vp_tree_size(path) };
	g_queue_push_tail(&ring->captures, g_memdup2(&capture, sizeof(capture)));
	ring->bytes += capture.bytes;
}

static void delete_first(struct vp_ring *ring, GQueue *pieces, const char *const *endings)
{
	struct piece *piece = g_queue_pop_head(pieces);
	for (; *endings; endings++) {
		g_autofree char *path = g_strconcat(piece->path, *endings, NULL);
		unlink(path);
	}
	ring->bytes -= piece->bytes;
	free_piece(piece);
}

uint64_t vp_ring_retired_bytes(const struct vp_ring *ring)
{
	uint64_t bytes = 0;
	for (const GList *link = ring->captures.head; link; link = link->next)
		bytes += ((const struct piece *)link->data)->bytes;
	return bytes;
}

bool vp_ring_discard_retired(struct vp_ring *ring, uint64_t larger_than)
{
	GList *largest = NULL;
	for (GList *link = ring->captures.head; link; link = link->next) {
		uint64_t bytes = ((const struct piece *)link->data)->bytes;
		largest = bytes > larger_than ? link : largest;
		larger_than = MAX(larger_than, bytes);
	}
	if (!largest)
		return false;
	g_queue_unlink(&ring->captures, largest);
	g_queue_push_head_link(&ring->captures, largest);
	delete_first(ring, &ring->captures, (const char *[]){ "", NULL });
	return true;
}

bool vp_ring_drop_before(struct vp_ring *ring, uint64_t time)
{
	const struct piece *next = g_queue_peek_nth(&ring->segments, 1);
	if (!next || next->time >= time)
		return false;
	delete_first(ring, &ring->segments,
		     (const char *[]){ VP_RING_RECORDS, VP_RING_COUNTERS, NULL });
	while (ring->captures.head &&
	       ((struct piece *)ring->captures.head->data)->time < next->time)
		delete_first(ring, &ring->captures, (const char *[]){ "", NULL });
	return true;
}

uint64_t vp_ring_oldest(const struct vp_ring *ring)
{
	return ring->segments.head ? ((struct piece *)ring->segments.head->data)->time : 0;
}

uint64_t vp_ring_newest(const struct vp_ring *ring)
{
	return ring->segments.tail ? ((struct piece *)ring->segments.tail->data)->time : 0;
}

uint64_t vp_ring_segment_bytes(const struct vp_ring *ring)
{
	return ring->segments.tail
		       ? ((struct piece *)ring->segments.tail->data)->bytes - ring->state_bytes
		       : 0;
}

uint64_t vp_ring_bytes(const struct vp_ring *ring)
{
	return ring->bytes;
}

/* A top that was killed has left its ring. */
static void remove_leftovers(void)
{
	g_autoptr(GPtrArray) folders =
		vp_list_matching(vp_scratch_directory(), SCRATCH_FOLDER "??????");
	VP_EACH(const char, folder, folders) {
		g_autofree char *ring = g_build_filename(folder, VP_RING, NULL);
		struct stat st;
		if (lstat(folder, &st) == 0 && S_ISDIR(st.st_mode) && st.st_uid == geteuid() &&
		    vp_ring_state_at(ring) == VP_RING_LEFT) {
			vp_ring_remove(ring);
			rmdir(folder);
		}
	}
}

int vp_ring_make_scratch_folder(char **folder, struct vp_error *err)
{
	remove_leftovers();
	g_autofree char *scratch = g_canonicalize_filename(vp_scratch_directory(), NULL);
	g_autofree char *path = g_build_filename(scratch, SCRATCH_FOLDER "XXXXXX", NULL);
	if (!g_mkdtemp(path))
		return vp_error_errno(err, "cannot create a directory in %s (set TMPDIR)", scratch);
	*folder = g_steal_pointer(&path);
	return 0;
}

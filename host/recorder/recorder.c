#include "host/recorder/recorder.h"

#include "host/base/files.h"
#include "host/base/loop.h"
#include "host/model/limits.h"

/* A profile is made a moment after its last interval, and must still find its first. */
#define TIME_TO_SAVE (5 * VP_SECOND)
#define UPKEEP_INTERVAL (500 * VP_MS)
#define SEGMENTS_A_KEEP 4
#define SEGMENTS_A_SIZE 16
/* The guests' histories share a quarter of the ring. */
#define HISTORIES_A_SIZE 4
/* A copy of the host's kallsyms takes some ten megabytes. */
#define SIZE_FOR_KALLSYMS (256U << 20)

struct vp_recorder {
	struct vp_recorder_setup setup;
	struct vp_ring *ring;
	struct vp_capture_store store;
	struct vp_watch *watch;
	struct vp_handler *upkeep;
	uint64_t kept_for;
	bool is_short;
	bool awaits_reading; /* an interval has closed, and its reading is not stored yet */
	bool has_begun;
};

static char *new_capture_path(void *recorder)
{
	return vp_ring_capture_path(((struct vp_recorder *)recorder)->ring);
}

static void retire_capture(void *recorder, const char *path)
{
	vp_ring_retire_capture(((struct vp_recorder *)recorder)->ring, path);
}

uint64_t vp_recorder_bytes(const struct vp_recorder *r)
{
	return vp_ring_bytes(r->ring) + vp_fleet_bytes(vp_watch_fleet(r->watch));
}

uint64_t vp_recorder_kept(const struct vp_recorder *r)
{
	return r->has_begun ? MIN(vp_now() - vp_ring_oldest(r->ring), r->setup.keep) : 0;
}

static bool drop_before(struct vp_recorder *r, uint64_t time)
{
	bool has_dropped = vp_ring_drop_before(r->ring, time);
	r->store.needed_from = vp_ring_oldest(r->ring);
	return has_dropped;
}

static void discard_largest_capture(struct vp_recorder *r)
{
	struct vp_fleet *fleet = vp_watch_fleet(r->watch);
	if (!vp_ring_discard_retired(r->ring, vp_fleet_largest_capture(fleet)))
		vp_fleet_discard_largest(fleet, vp_now());
}

/* Time goes first. But a guest that floods its capture takes no more than half of the others'.
 * No capture is discarded before all have been compacted, whatever that takes. */
static int keep_within_size(struct vp_recorder *r, struct vp_error *err)
{
	struct vp_fleet *fleet = vp_watch_fleet(r->watch);
	const uint64_t size = r->setup.size;
	for (enum vp_compaction_need need = VP_COMPACT_SOON; vp_recorder_bytes(r) > size;) {
		VP_TRY(vp_fleet_compact(fleet, need, err));
		bool captures_are_large =
			vp_fleet_bytes(fleet) + vp_ring_retired_bytes(r->ring) > size / 2;
		uint64_t spared = captures_are_large ? r->setup.keep / 2 : 0;
		if (vp_recorder_bytes(r) <= size)
			break;
		if (drop_before(r, vp_sub_sat(vp_now(), spared))) {
			if (!r->is_short && vp_recorder_kept(r) < r->setup.keep)
				vp_warn("--size holds less time than --keep asks for; raise it, or "
					"lower the rate with -F");
			r->is_short |= vp_recorder_kept(r) < r->setup.keep;
		} else if (captures_are_large && need != VP_COMPACT_NOW) {
			need = VP_COMPACT_NOW;
		} else if (captures_are_large) {
			discard_largest_capture(r);
		} else {
			break;
		}
	}
	return 0;
}

static int keep_host_kallsyms(struct vp_recorder *r, struct vp_error *err)
{
	VP_AUTO_BUFFER text = { 0 };
	if (!r->setup.outlasts_host || r->setup.size < SIZE_FOR_KALLSYMS || geteuid() ||
	    vp_read_file("/proc/kallsyms", (size_t)VP_MAX_KALLSYMS_MIB << 20, &text) < 0)
		return 0;
	return vp_ring_put_file(r->ring, VP_RING_KALLSYMS, vp_buffer_cursor(&text), err);
}

static int begin(void *recorder, struct vp_cursor preamble, uint64_t time, struct vp_error *err)
{
	struct vp_recorder *r = recorder;
	VP_TRY(vp_ring_put_file(r->ring, VP_RING_HEADER, preamble, err));
	VP_TRY(vp_ring_begin_segment(r->ring, time, vp_cursor_over(NULL, 0), err));
	r->has_begun = true;
	r->store.needed_from = vp_ring_oldest(r->ring);
	return keep_host_kallsyms(r, err);
}

static int take_reading(void *recorder, const struct vp_reading *reading, struct vp_error *err)
{
	return vp_ring_put_reading(((struct vp_recorder *)recorder)->ring, reading, err);
}

/* Each segment begins with the host's threads and maps. */
static int begin_segment(struct vp_recorder *r, uint64_t time, struct vp_error *err)
{
	VP_AUTO_BUFFER state = { 0 };
	vp_event_stream_put_state(vp_session_stream(vp_watch_session(r->watch)), &state);
	return vp_ring_begin_segment(r->ring, time, vp_buffer_cursor(&state), err);
}

/* Only whole segments can be deleted, so a full one must not wait for the interval's end. */
static int leave_full_segment(struct vp_recorder *r, struct vp_error *err)
{
	VP_TRY(begin_segment(r, vp_now(), err));
	/* The last reading may go before the next comes. But readings have to stay in order. */
	VP_AUTO(vp_reading_freep)
	struct vp_reading *reading =
		r->awaits_reading ? NULL
				  : vp_session_read_counters(vp_watch_session(r->watch), true);
	if (reading)
		VP_TRY(vp_ring_put_reading(r->ring, reading, err));
	return keep_within_size(r, err);
}

static int take_records(void *recorder, struct vp_cursor batch, struct vp_error *err)
{
	struct vp_recorder *r = recorder;
	VP_TRY(vp_ring_put_records(r->ring, batch, err));
	return vp_ring_segment_bytes(r->ring) >= r->setup.size / SEGMENTS_A_SIZE
		       ? leave_full_segment(r, err)
		       : 0;
}

static int close_interval(void *recorder, uint64_t time, struct vp_error *err)
{
	struct vp_recorder *r = recorder;
	r->awaits_reading = true;
	if (vp_sub_sat(time, vp_ring_newest(r->ring)) >= r->setup.keep / SEGMENTS_A_KEEP)
		return begin_segment(r, time, err);
	return 0;
}

/* A reading is stored only after the samples before it, so that a killed run leaves no time that
 * seems to have had none. */
static int end_interval(void *recorder, const struct vp_reading *reading, struct vp_error *err)
{
	struct vp_recorder *r = recorder;
	uint64_t last_end = MIN(vp_sub_sat(reading->time, TIME_TO_SAVE), r->kept_for);
	r->awaits_reading = false;
	while (drop_before(r, vp_sub_sat(last_end, r->setup.keep)))
		continue;
	return vp_ring_put_reading(r->ring, reading, err);
}

static int keep_up(void *recorder, uint64_t now, struct vp_error *err)
{
	struct vp_recorder *r = recorder;
	vp_handler_set_time(r->upkeep, now + UPKEEP_INTERVAL);
	vp_ring_beat(r->ring);
	return keep_within_size(r, err);
}

int vp_recorder_start(const struct vp_recorder_setup *setup, const struct vp_watch_setup *watch,
		      struct vp_recorder **out, struct vp_error *err)
{
	VP_AUTO(vp_recorder_freep) struct vp_recorder *r = g_new(struct vp_recorder, 1);
	*r = (struct vp_recorder){
		.setup = *setup,
		.store = { new_capture_path, retire_capture, r,
			   .room = setup->size / HISTORIES_A_SIZE },
		.kept_for = VP_FOREVER,
	};
	VP_TRY(vp_ring_create(setup->ring, setup->keep, &r->ring, err));
	const struct vp_watch_consumer consumer = { .captures = &r->store,
						    .begin = begin,
						    .take_records = take_records,
						    .max_bytes =
							    (size_t)(setup->size / SEGMENTS_A_SIZE),
						    .take_reading = take_reading,
						    .close_interval = close_interval,
						    .end_interval = end_interval,
						    .context = r };
	VP_TRY(vp_watch_start(watch, &consumer, &r->watch, err));
	r->upkeep = vp_handler_new(keep_up, r);
	vp_handler_set_time(r->upkeep, 0);
	*out = g_steal_pointer(&r);
	return 0;
}

void vp_recorder_free(struct vp_recorder *r)
{
	if (!r)
		return;
	vp_handler_free(r->upkeep);
	vp_watch_free(r->watch);
	vp_ring_free(r->ring);
	g_free(r);
}

struct vp_watch *vp_recorder_watch(const struct vp_recorder *r)
{
	return r->watch;
}

void vp_recorder_keep_for(struct vp_recorder *r, uint64_t until)
{
	r->kept_for = until;
}

bool vp_recorder_is_short(const struct vp_recorder *r)
{
	return r->is_short;
}

uint64_t vp_recorder_oldest(const struct vp_recorder *r)
{
	return vp_ring_oldest(r->ring);
}

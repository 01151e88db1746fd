#include "host/session/live.h"

#include "host/session/runtime.h"
#include "host/session/text_wants.h"

#include <fcntl.h>

#define MOMENT (100 * VP_MS)
/* Longer than the pause between two questions to qemu-ga. */
#define MIN_WATERMARK_WAIT (4 * VP_SECOND)
/* A pipeline's samples wait for a perf map. Elsewhere an early copy only serves if the guest dies.
 */
#define JIT_INTERVAL_OF_PIPELINE VP_SECOND
#define JIT_INTERVAL (10 * VP_SECOND)
/* One sample outweighs any time that a process has merely run. */
#define HEAT_OF_SAMPLE (1ULL << 32)
#define DRIFT_DIVISOR 10000 /* clocks drift apart by less than 100 ppm */

struct vp_live {
	struct vp_live_guests guests;
	struct vp_live_setup setup;
	struct vp_capture_reader *reader;
	struct vp_fetcher *fetcher;
	struct vp_text_wants *text;
	GHashTable *scans; /* by guest */
	bool scans_all;
	uint64_t watermark_wait;

	/* This host's time minus the samples', at most. A sample cannot arrive before it is taken.
	 */
	int64_t lead;
	uint64_t lead_at;
};

static uint64_t host_now(const struct vp_live *live)
{
	const struct vp_timebase *timebase = &live->setup.timebase;
	return timebase->known ? vp_clock_ns(timebase->clock) : vp_now();
}

static int64_t lead_now(const struct vp_live *live)
{
	return live->lead_at ? live->lead + (int64_t)((vp_now() - live->lead_at) / DRIFT_DIVISOR)
			     : INT64_MAX;
}

static void scan_runtime(struct vp_live *live)
{
	VP_EACH(const struct vp_guest, guest, vp_model_guests(live->setup.model)) {
		if (live->scans_all)
			vp_live_want_all_that_run(live, guest);
		struct vp_runtime_scan *scan = g_hash_table_lookup(live->scans, guest);
		if (scan)
			vp_runtime_scan_on(scan, live->fetcher);
	}
}

static int take_in(struct vp_live *live, struct vp_error *err)
{
	VP_TRY(vp_decoder_read(live->setup.decoder, live->reader, err));
	vp_decoder_catch_up(live->setup.decoder, lead_now(live));
	scan_runtime(live);
	return 0;
}

int vp_live_poll(struct vp_live *live, struct vp_error *err)
{
	VP_TRY(take_in(live, err));
	vp_fetcher_send(live->fetcher, vp_now(), false);
	return 0;
}

int vp_live_wait(struct vp_live *live, struct vp_error *err)
{
	vp_fetcher_send(live->fetcher, vp_now(), false);
	vp_collector_wait(live->setup.collector, vp_now() + MOMENT);
	return vp_live_poll(live, err);
}

void vp_live_prune(struct vp_live *live, uint64_t time)
{
	vp_model_prune_behind(live->setup.model, time);
}

void vp_live_want_location(struct vp_live *live, const struct vp_guest *guest,
			   const struct vp_location *location, uint64_t time)
{
	if (vp_location_dso(location))
		vp_fetcher_want(live->fetcher, guest, vp_location_dso(location), time,
				HEAT_OF_SAMPLE);
	if (vp_guest_info(guest)->text.is_wanted)
		vp_text_wants_add(live->text, location);
}

void vp_live_want_all_text(struct vp_live *live, const struct vp_guest *guest)
{
	vp_text_wants_add_all(live->text, guest);
}

void vp_live_want_all_that_run(struct vp_live *live, const struct vp_guest *guest)
{
	live->scans_all |= !guest;
	if (guest && !g_hash_table_contains(live->scans, guest))
		g_hash_table_insert(live->scans, (void *)guest, vp_runtime_scan_new(guest));
}

static void send_request(const struct vp_fetch_request *request, void *collector)
{
	vp_collector_fetch(collector, request);
}

int vp_live_finish(struct vp_live *live, struct vp_error *err)
{
	VP_TRY(take_in(live, err));
	while (vp_fetcher_send(live->fetcher, vp_now(), true)) {
		vp_collector_wait(live->setup.collector, vp_now() + MOMENT);
		VP_TRY(take_in(live, err));
	}
	VP_EACH(const struct vp_guest, guest, vp_model_guests(live->setup.model))
		vp_text_wants_send(live->text, guest, send_request, live->setup.collector);
	return 0;
}

int vp_live_end(struct vp_live *live, struct vp_error *err)
{
	VP_TRY(vp_decoder_read(live->setup.decoder, live->reader, err));
	vp_decoder_end(live->setup.decoder);
	return 0;
}

static int end_round(void *context, uint64_t delivered, struct vp_error *err)
{
	struct vp_live *live = context;
	bool has_pruned = vp_model_prune_behind(live->setup.model, delivered);
	VP_TRY(vp_live_poll(live, err));
	/* A pipeline can run for weeks. Where holes cannot be punched, its scratch file grows. */
	uint64_t consumed = vp_capture_reader_good_up_to(live->reader);
	if (live->setup.is_pipeline && consumed != VP_FOREVER)
		fallocate(live->setup.capture->fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, 0,
			  (off_t)consumed);
	return has_pruned;
}

/* The deadline counts from the sample's own time, so a slow guest delays the stream by that much
 * and no more. */
int vp_live_await(struct vp_live *live, const struct vp_guest *guest, uint64_t time,
			   struct vp_error *err)
{
	int64_t age = (int64_t)(host_now(live) - time);
	if (age > INT64_MAX / 2 || age < INT64_MIN / 2)
		return 0;
	live->lead = MIN(lead_now(live), age);
	live->lead_at = vp_now();
	const struct vp_boot *boot = vp_guest_last_boot(guest);
	if (boot && !vp_boot_info(boot)->is_timed)
		age -= live->lead;
	if (age < -(int64_t)VP_SECOND || age > (int64_t)live->watermark_wait || vp_interrupted())
		return 0;

	uint64_t watermark = vp_guest_info(guest)->known.until;
	VP_TRY(vp_live_poll(live, err));
	if (vp_guest_info(guest)->known.until != watermark)
		return 1;
	if (!vp_collector_is_active(live->setup.collector))
		return 0;
	VP_TRY(vp_live_wait(live, err));
	return 1;
}

static bool lacks_symbols(struct vp_live *live, const struct vp_location *location, uint64_t time)
{
	return vp_location_dso(location) &&
	       vp_fetcher_lacks(live->fetcher, vp_location_dso(location), time);
}

/* Nothing is pruned meanwhile, so the location's file stays. */
static int fetch_symbols(struct vp_live *live, const struct vp_guest *guest,
			 const struct vp_location *location, uint64_t time, struct vp_error *err)
{
	const struct vp_dso *dso = vp_location_dso(location);
	/* However many files a slow guest has, its samples are not held up past their deadline. */
	uint64_t age = vp_sub_sat(host_now(live), time);
	uint64_t deadline = vp_now() + vp_sub_sat(live->setup.timeout + live->watermark_wait, age);
	while (vp_fetcher_lacks(live->fetcher, dso, time)) {
		vp_live_want_location(live, guest, location, time);
		uint64_t asked_at = vp_fetcher_asked_at(live->fetcher, dso);
		if (vp_now() >= MIN(deadline, vp_add_sat(asked_at, live->setup.timeout)) ||
		    vp_interrupted() || !vp_collector_is_active(live->setup.collector))
			break;
		VP_TRY(vp_live_wait(live, err));
	}
	return 0;
}

static int wait_for_guest(void *live, const struct vp_guest *guest,
			  const struct vp_location *location, uint64_t time, struct vp_error *err)
{
	if (location->is_early)
		return vp_live_await(live, guest, time, err);
	return lacks_symbols(live, location, time) ? fetch_symbols(live, guest, location, time, err)
						   : 0;
}

struct vp_live *vp_live_new(const struct vp_live_setup *setup)
{
	struct vp_live *live = g_new(struct vp_live, 1);
	*live = (struct vp_live){
		.guests = { wait_for_guest, end_round, live },
		.setup = *setup,
		.reader = vp_capture_reader_new(setup->capture),
		.fetcher = vp_fetcher_new(
			setup->model, setup->is_pipeline ? JIT_INTERVAL_OF_PIPELINE : JIT_INTERVAL,
			send_request, setup->collector),
		.text = vp_text_wants_new(),
		.scans = g_hash_table_new_full(NULL, NULL, NULL,
					       (GDestroyNotify)vp_runtime_scan_free),
		.watermark_wait = MAX(setup->timeout / 2, MIN_WATERMARK_WAIT),
	};
	return live;
}

void vp_live_free(struct vp_live *live)
{
	if (!live)
		return;
	vp_capture_reader_free(live->reader);
	vp_fetcher_free(live->fetcher);
	vp_text_wants_free(live->text);
	g_hash_table_unref(live->scans);
	g_free(live);
}

const struct vp_live_guests *vp_live_guests(const struct vp_live *live)
{
	return &live->guests;
}

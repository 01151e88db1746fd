/* This machine's TSC plays the host's. A directory stands in for KVM's debugfs. */
#include "host/source/clock_probe.h"

#include "host/base/files.h"
#include "tests/unit/unit.h"

#define GUEST_LAG (1234 * VP_SECOND) /* of the guest's clock behind the host's */
#define FRACTION_BITS 48
#define ONE (1ULL << FRACTION_BITS)
#define LATE_US 25000

struct vcpu {
	uint32_t id;
	int64_t offset;
	uint64_t ratio; /* 0 on a CPU that cannot scale */
};

struct rig {
	char *directory;
	struct vp_tsc_clock *clock;
	struct vp_clock_probe probe;
	uint64_t lag;
};

static const struct vcpu vcpus[] = {
	{ 0, -987654321012345, 0 },
	{ 4, 5000000000, ONE },
	{ 6, INT64_MIN, ONE * 5 / 2 },
	{ 300, -1, ONE / 3 },
};

static void put(const struct rig *r, uint32_t id, const char *file, int64_t value)
{
	g_autofree char *path = g_strdup_printf("%s/vcpu%u/%s", r->directory, id, file);
	g_autofree char *folder = g_path_get_dirname(path);
	g_autofree char *text = g_strdup_printf("%" PRId64 "\n", value);
	g_mkdir_with_parents(folder, 0700);
	assert_true(g_file_set_contents_full(path, text, -1, G_FILE_SET_CONTENTS_NONE, 0600, NULL));
}

static void publish(const struct rig *r, const struct vcpu *vcpu)
{
	put(r, vcpu->id, "tsc-offset", vcpu->offset);
	if (!vcpu->ratio)
		return;
	put(r, vcpu->id, "tsc-scaling-ratio", (int64_t)vcpu->ratio);
	put(r, vcpu->id, "tsc-scaling-ratio-frac-bits", FRACTION_BITS);
}

static void close_rig(struct rig *r)
{
	struct vp_error ignored;
	vp_capture_close(r->probe.capture, &ignored);
	vp_capture_free(r->probe.capture);
	vp_tsc_clock_free(r->clock);
	vp_remove_tree(r->directory);
	g_free(r->directory);
}

static struct rig open_rig(void)
{
	if (!vp_tsc_is_stable())
		skip();
	struct rig r = { .directory = g_dir_make_tmp(NULL, NULL),
			 .probe.capture = vp_capture_new(-1, ""),
			 .lag = GUEST_LAG };
	for (size_t i = 0; i < VP_COUNT(vcpus); i++)
		publish(&r, &vcpus[i]);
	r.clock = vp_tsc_clock_new(r.directory);
	g_usleep(1000);
	return r;
}

static struct vp_tsc_reading read_on(const struct rig *r, const struct vcpu *vcpu)
{
	struct vp_tsc_reading reading = { .apic_id = vcpu->id };
	assert_true(vp_tsc_pair_read(&reading.pair));
	if (vcpu->ratio)
		reading.pair.ticks =
			(uint64_t)(__extension__(unsigned __int128) reading.pair.ticks *
					   vcpu->ratio >>
				   FRACTION_BITS);
	reading.pair.ticks += (uint64_t)vcpu->offset;
	reading.pair.time -= r->lag;
	return reading;
}

static void assert_placed(const struct rig *r, const struct vp_tsc_reading *reading)
{
	struct vp_clock_pair pair;
	assert_true(vp_tsc_clock_pair(r->clock, reading, &pair));
	assert_int_equal(pair.guest_time, reading->pair.time);
	uint64_t truth = reading->pair.time + r->lag;
	assert_in_range(pair.host_time, truth - pair.error, truth + pair.error);
	assert_true(pair.error < LATE_US * 1000 / 10);
}

static void a_late_reading_is_placed_by_the_offset_and_ratio_of_its_own_vcpu(void **state)
{
	VP_AUTO(close_rig) struct rig r = open_rig();
	struct vp_tsc_reading readings[VP_COUNT(vcpus)];
	for (size_t i = 0; i < VP_COUNT(vcpus); i++)
		readings[i] = read_on(&r, &vcpus[i]);
	g_usleep(LATE_US);
	for (size_t i = 0; i < VP_COUNT(vcpus); i++)
		assert_placed(&r, &readings[i]);
}

static void readings_from_before_a_resume_are_not_placed_by_the_new_offset(void **state)
{
	VP_AUTO(close_rig) struct rig r = open_rig();
	struct vcpu resumed = vcpus[0];
	const struct vp_tsc_reading before = read_on(&r, &resumed);
	g_usleep(LATE_US);
	resumed.offset -= (int64_t)(read_on(&r, &resumed).pair.ticks - before.pair.ticks);
	publish(&r, &resumed);
	struct vp_clock_pair pair;
	for (int queued = 0; queued < 2; queued++)
		assert_false(vp_tsc_clock_pair(r.clock, &before, &pair));
	g_usleep(1000);
	const struct vp_tsc_reading after = read_on(&r, &resumed);
	assert_placed(&r, &after);
}

static void impossible_readings_are_refused(void **state)
{
	VP_AUTO(close_rig) struct rig r = open_rig();
	const uint64_t shifts[] = { 1ULL << 42, -(1ULL << 42), 1ULL << 63 };
	struct vp_clock_pair pair;
	for (size_t i = 0; i < VP_COUNT(shifts) * VP_COUNT(vcpus); i++) {
		struct vp_tsc_reading reading = read_on(&r, &vcpus[i % VP_COUNT(vcpus)]);
		reading.pair.ticks += shifts[i / VP_COUNT(vcpus)];
		assert_false(vp_tsc_clock_pair(r.clock, &reading, &pair));
	}
	const struct vp_tsc_reading stranger = read_on(&r, &(struct vcpu){ .id = 1 });
	assert_false(vp_tsc_clock_pair(r.clock, &stranger, &pair));
}

/* Each answer takes so long that it is worse than any reading of the TSC. */
static void make_round_trips(struct rig *r)
{
	r->probe.next_burst = 0;
	do {
		struct vp_pong pong = { .token = vp_clock_probe_next_ping(&r->probe) };
		g_usleep(LATE_US / 5);
		pong.now = vp_now() - r->lag;
		VP_AUTO_BUFFER payload = { 0 };
		vp_pong_encode(&pong, &payload);
		vp_clock_probe_on_pong(&r->probe, vp_buffer_cursor(&payload));
	} while (r->probe.pings_left);
}

static bool stores_a_reading(struct rig *r, uint64_t lie)
{
	g_usleep(LATE_US);
	struct vp_tsc_reading reading = read_on(r, &vcpus[1]);
	reading.pair.time += lie;
	VP_AUTO_BUFFER payload = { 0 };
	vp_tsc_reading_encode(&reading, &payload);
	vp_clock_probe_on_tsc(&r->probe, r->clock, vp_buffer_cursor(&payload));
	return r->probe.stored.guest_time == reading.pair.time;
}

static void the_tsc_is_used_only_while_round_trips_agree(void **state)
{
	VP_AUTO(close_rig) struct rig r = open_rig();
	assert_false(stores_a_reading(&r, 0));
	make_round_trips(&r);
	for (int i = 0; i < 2; i++) {
		assert_false(stores_a_reading(&r, 100 * VP_SECOND));
		make_round_trips(&r);
	}
	assert_true(stores_a_reading(&r, 0));

	r.lag += 100 * VP_SECOND; /* a pause */
	assert_false(stores_a_reading(&r, 0));
	make_round_trips(&r);
	assert_in_range(r.probe.stored.host_time - r.probe.stored.guest_time,
			r.lag - r.probe.stored.error - 1, r.lag + r.probe.stored.error + 1);
	assert_true(stores_a_reading(&r, 0));
}

RUN_TESTS(cmocka_unit_test(a_late_reading_is_placed_by_the_offset_and_ratio_of_its_own_vcpu),
	  cmocka_unit_test(readings_from_before_a_resume_are_not_placed_by_the_new_offset),
	  cmocka_unit_test(impossible_readings_are_refused),
	  cmocka_unit_test(the_tsc_is_used_only_while_round_trips_agree))

#include "host/source/tsc_clock.h"

#include "host/vm/kvm.h"

#define CLOCKSOURCES "/sys/devices/system/clocksource/clocksource0/available_clocksource"
#define ANCHOR_SPACING (10 * VP_SECOND)
#define SURVEY_SPACING (100 * VP_MS)
#define SKEW 1000 /* ns, between the TSCs of the host's CPUs */

__extension__ typedef unsigned __int128 wide;

struct tsc_vcpu {
	struct vp_kvm_tsc tsc;
	uint64_t since; /* when these values were first seen */
};

struct vp_tsc_clock {
	char *directory;
	GHashTable *vcpus; /* by id */
	uint64_t surveyed_at;
	/* These pair the host's clock with its own TSC. A reading is placed between the older pair
	 * and the present. */
	struct vp_tsc_pair older, newer;
};

bool vp_tsc_is_stable(void)
{
	/* A nested host may prefer another clocksource, but its kernel does not offer a TSC that is
	 * unstable. */
	VP_AUTO_BUFFER text = { 0 };
	vp_read_file(CLOCKSOURCES, 4096, &text);
	g_auto(GStrv) names = g_strsplit_set(vp_buffer_text(&text), " \n", -1);
	return g_strv_contains((const char *const *)names, "tsc");
}

/* Returns the vCPU as it is now, or NULL. */
static const struct tsc_vcpu *read_vcpu(struct vp_tsc_clock *clock, uint32_t id)
{
	struct tsc_vcpu now;
	if (!vp_kvm_vcpu_tsc(clock->directory, id, &now.tsc))
		return NULL;
	now.since = vp_now();
	struct tsc_vcpu *known = g_hash_table_lookup(clock->vcpus, GUINT_TO_POINTER(id));
	if (!known || memcmp(&known->tsc, &now.tsc, sizeof(now.tsc)) != 0) {
		known = g_memdup2(&now, sizeof(now));
		g_hash_table_insert(clock->vcpus, GUINT_TO_POINTER(id), known);
	}
	return known;
}

/* The offsets are read now, or the first reading on each vCPU would be lost. */
static void read_all_vcpus(struct vp_tsc_clock *clock)
{
	g_autoptr(GArray) ids = vp_kvm_vcpu_ids(clock->directory);
	for (guint i = 0; i < ids->len; i++)
		read_vcpu(clock, g_array_index(ids, uint32_t, i));
	clock->surveyed_at = vp_now();
}

struct vp_tsc_clock *vp_tsc_clock_new(const char *kvm_directory)
{
	struct vp_tsc_pair now;
	if (!kvm_directory || !vp_tsc_pair_read(&now))
		return NULL;
	struct vp_tsc_clock *clock = g_new(struct vp_tsc_clock, 1);
	*clock = (struct vp_tsc_clock){ .directory = g_strdup(kvm_directory),
					.vcpus = g_hash_table_new_full(NULL, NULL, NULL, g_free),
					.older = now,
					.newer = now };
	read_all_vcpus(clock);
	return clock;
}

void vp_tsc_clock_free(struct vp_tsc_clock *clock)
{
	if (!clock)
		return;
	g_hash_table_unref(clock->vcpus);
	g_free(clock->directory);
	g_free(clock);
}

/* Returns the host's time at which the vCPU had those ticks, or 0 if that is not between the two
 * pairs. */
static uint64_t time_of(const struct vp_kvm_tsc *tsc, uint64_t ticks,
			const struct vp_tsc_pair *from, const struct vp_tsc_pair *until)
{
	uint64_t present =
		(uint64_t)((wide)until->ticks * tsc->ratio >> tsc->fraction_bits) + tsc->offset;
	/* Ticks that are still to come wrap round, and so count as too old. */
	wide age = ((wide)(present - ticks) << tsc->fraction_bits) / tsc->ratio;
	uint64_t ticks_between = vp_sub_sat(until->ticks, from->ticks);
	return age < ticks_between
		       ? until->time - (uint64_t)(age * (until->time - from->time) / ticks_between)
		       : 0;
}

bool vp_tsc_clock_pair(struct vp_tsc_clock *clock, const struct vp_tsc_reading *reading,
		       struct vp_clock_pair *out)
{
	struct vp_tsc_pair now;
	uint64_t asked_at = vp_now();
	const struct tsc_vcpu *vcpu = read_vcpu(clock, reading->apic_id);
	if (!vcpu || !vp_tsc_pair_read(&now))
		return false;
	if (now.time - clock->newer.time > ANCHOR_SPACING) {
		clock->older = clock->newer;
		clock->newer = now;
	}
	uint64_t time = time_of(&vcpu->tsc, reading->pair.ticks, &clock->older, &now);
	if (time > vcpu->since) {
		uint64_t own_error = MAX(clock->older.error, now.error) + SKEW;
		*out = (struct vp_clock_pair){ reading->pair.time, time,
					       vp_add_sat(reading->pair.error, own_error) };
		return true;
	}
	/* The vCPUs' offsets mostly change together, so all are read again. */
	if (vcpu->since >= asked_at && asked_at - clock->surveyed_at > SURVEY_SPACING)
		read_all_vcpus(clock);
	return false;
}

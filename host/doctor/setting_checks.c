/* Lists the settings that often make a VM slow. A setting is a finding only once it costs time. */
#include "host/base/words.h"
#include "host/counters/poller.h"
#include "host/counters/series.h"
#include "host/doctor/checks.h"

#define SHORT_QUEUE 500
#define VCPUS_OF_ONE_QUEUE 8

/* A VM, and the VM itself or one of its devices. */
struct subject {
	const struct vp_instance *host, *vm, *its;
};

static bool is_set(const struct subject *s, enum vp_counter counter)
{
	return vp_instance_value(s->its, counter) > 0;
}

static bool is_not_virtio(const struct subject *s, enum vp_counter counter)
{
	return is_set(s, counter) && !vp_words_match("virtio*", vp_instance_text(s->its, counter));
}

static bool hides_common_features(const struct subject *s, enum vp_counter counter)
{
	const char *hidden = vp_instance_text(s->its, counter);
	/* An emulated CPU has nothing of the host's in any case. */
	return !is_set(s, VP_COUNTER_EMULATES) &&
	       (vp_words_have(hidden, "aes") || vp_words_have(hidden, "avx2"));
}

static bool lacks_its_clock(const struct subject *s, enum vp_counter counter)
{
	const char *clocks = vp_instance_text(s->its, counter);
	return clocks && !vp_words_have(clocks, "hv-time") &&
	       (is_set(s, VP_COUNTER_WINDOWS) || !vp_words_have(clocks, "kvmclock"));
}

static bool is_mostly_small(const struct subject *s, enum vp_counter counter)
{
	return vp_instance_last(s->its, counter) >
	       vp_instance_last(s->its, VP_COUNTER_PAGES_2M) +
		       vp_instance_last(s->its, VP_COUNTER_PAGES_1G);
}

static bool is_inflated(const struct subject *s, enum vp_counter counter)
{
	return vp_instance_last(s->its, counter) <
	       0.75 * vp_instance_last(s->its, VP_COUNTER_BALLOON_MAXIMUM);
}

static bool is_below_its_ram(const struct subject *s, enum vp_counter counter)
{
	return vp_instance_last(s->its, counter) <
	       vp_instance_last(s->its, VP_COUNTER_BALLOON_MAXIMUM);
}

static bool has_too_many_vcpus(const struct subject *s, enum vp_counter counter)
{
	(void)counter;
	g_autoptr(GHashTable) cpus = g_hash_table_new(NULL, NULL);
	const GPtrArray *vcpus = vp_instance_list(s->vm, VP_SCOPE_VCPU);
	VP_EACH(const struct vp_instance, cpu, vp_instance_list(s->host, VP_SCOPE_HOST_CPU))
		VP_EACH(const struct vp_instance, vcpu, vcpus)
			if (vp_cpu_list_allows(vp_instance_text(vcpu, VP_COUNTER_VCPU_CPUS),
					       g_ascii_strtoull(vp_instance_name(cpu), NULL, 10))) {
				g_hash_table_add(cpus, (void *)cpu);
				break;
			}
	return g_hash_table_size(cpus) && g_hash_table_size(cpus) < vcpus->len;
}

static bool has_short_queue(const struct subject *s, enum vp_counter counter)
{
	return vp_instance_last(s->its, counter) < SHORT_QUEUE;
}

static bool has_one_queue(const struct subject *s, enum vp_counter counter)
{
	return vp_instance_last(s->its, counter) == 1 &&
	       vp_instance_list(s->vm, VP_SCOPE_VCPU)->len >= VCPUS_OF_ONE_QUEUE;
}

/* A setting is suspect if its text matches `patterns`, or else if `test` says so. `detail` follows
 * the counter's name and value. In `remedy`, @VM and @IT stand for the VM's and the device's names.
 */
static const struct setting {
	enum vp_counter counter;
	const char *patterns;
	bool (*test)(const struct subject *s, enum vp_counter counter);
	const char *detail, *remedy;
} settings[] = {
	{ VP_COUNTER_CPU_HIDES, NULL, hides_common_features,
	  "programs cannot use these features of the host",
	  "virt-xml @VM --edit --cpu clearxml=yes,mode=host-passthrough" },
	{ VP_COUNTER_CLOCKS, NULL, lacks_its_clock,
	  "the guest may read its time from an emulated timer",
	  "virt-xml @VM --edit --clock kvmclock_present=yes,hypervclock_present=yes" },
	{ VP_COUNTER_TOPOLOGY, NULL, has_too_many_vcpus,
	  "it has more vCPUs than host CPUs to run them on",
	  "virsh vcpupin @VM    # shows the pins" },
	{ VP_COUNTER_QUOTA_CGROUP, NULL, is_set, "that cgroup has a CPU quota",
	  "virsh schedinfo @VM    # shows libvirt's quotas" },
	{ VP_COUNTER_PAGES_4K, NULL, is_mostly_small, "most of its RAM is on 4 KiB pages",
	  "echo madvise > /sys/kernel/mm/transparent_hugepage/enabled" },
	{ VP_COUNTER_BALLOON_CURRENT, NULL, is_inflated,
	  "its balloon holds over a quarter of its RAM",
	  "virsh setmem @VM \"$(virsh dominfo @VM | awk '/^Max memory/ { print $3 }')\" --live" },
	{ VP_COUNTER_MEMORY_MAX, NULL, is_below_its_ram, "its cgroup may hold less than its RAM",
	  "virsh memtune @VM --hard-limit -1 --live" },
	{ VP_COUNTER_KSM_MERGED, NULL, is_set,
	  "each write to a page that KSM has merged is a fault",
	  "virt-xml @VM --edit --memorybacking nosharepages=on" },
	{ VP_COUNTER_DISK_BUS, "ide sata usb", NULL,
	  "an emulated controller takes several exits for each request",
	  "Install the guest's virtio drivers, and give the disk bus='virtio' with: virsh edit "
	  "@VM" },
	{ VP_COUNTER_DISK_CACHE, "writethrough directsync", NULL, "each write waits for a flush",
	  "virt-xml @VM --edit target=@IT --disk cache=none" },
	{ VP_COUNTER_DISK_MAX_BYTES, NULL, is_set, "libvirt limits it",
	  "virsh blkdeviotune @VM @IT    # shows its limits" },
	{ VP_COUNTER_DISK_MAX_READ_BYTES, NULL, is_set, "libvirt limits it",
	  "virsh blkdeviotune @VM @IT    # shows its limits" },
	{ VP_COUNTER_DISK_MAX_WRITE_BYTES, NULL, is_set, "libvirt limits it",
	  "virsh blkdeviotune @VM @IT    # shows its limits" },
	{ VP_COUNTER_DISK_MAX_IOPS, NULL, is_set, "libvirt limits it",
	  "virsh blkdeviotune @VM @IT    # shows its limits" },
	{ VP_COUNTER_DISK_MAX_READ_IOPS, NULL, is_set, "libvirt limits it",
	  "virsh blkdeviotune @VM @IT    # shows its limits" },
	{ VP_COUNTER_DISK_MAX_WRITE_IOPS, NULL, is_set, "libvirt limits it",
	  "virsh blkdeviotune @VM @IT    # shows its limits" },
	{ VP_COUNTER_LIMIT_CGROUP, NULL, is_set, "that cgroup's io.max limits its disks",
	  "virsh blkiotune @VM    # shows libvirt's limits" },
	{ VP_COUNTER_NET_MODEL, NULL, is_not_virtio, "an emulated NIC takes exits for each packet",
	  "Install the guest's virtio drivers, then: virt-xml @VM --edit all --network "
	  "model=virtio" },
	{ VP_COUNTER_NET_BACKEND, "vmm", NULL, "the VMM moves each packet itself, without vhost",
	  "modprobe vhost_net; virt-xml @VM --edit all --network driver.name=vhost" },
	{ VP_COUNTER_NET_QUEUES, NULL, has_one_queue, "one queue serves all its vCPUs",
	  "virt-xml @VM --edit all --network driver.queues=4" },
	{ VP_COUNTER_NET_QUEUE_LENGTH, NULL, has_short_queue, "the tap drops packets in a burst",
	  "ip link set @IT txqueuelen 1000" },
	{ VP_COUNTER_NET_RX_LIMITER, NULL, is_set, "that limits what it receives",
	  "tc qdisc show dev @IT" },
	{ VP_COUNTER_NET_TX_LIMITER, NULL, is_set, "that limits what it sends",
	  "tc filter show dev @IT ingress" },
};

/* The caller frees the result. */
static char *remedy_for(const struct setting *setting, const char *vm, const char *instance)
{
	g_autofree char *vm_word = g_shell_quote(vm), *instance_word = g_shell_quote(instance);
	GString *remedy = g_string_new(NULL);
	for (const char *at = setting->remedy; *at; at += *at == '@' ? strlen("@VM") : 1)
		if (*at == '@')
			g_string_append(remedy, at[1] == 'V' ? vm_word : instance_word);
		else
			g_string_append_c(remedy, *at);
	return g_string_free(remedy, FALSE);
}

static void check(const struct setting *setting, const struct subject *s, const char *vm,
		  GPtrArray *results)
{
	const struct vp_counter_row *row = &vp_counter_rows[setting->counter];
	const char *text = row->kind == VP_KIND_TEXT ? vp_instance_text(s->its, setting->counter)
						     : NULL,
		   *instance = s->its == s->vm ? "" : vp_instance_name(s->its);
	if (!(setting->patterns ? vp_words_match(setting->patterns, text)
				: setting->test(s, setting->counter)))
		return;
	/* A VM that this host's libvirt does not manage has no use for its commands. */
	bool can_mend =
		!strstr(setting->remedy, "@VM") || vp_instance_value(s->vm, VP_COUNTER_URI) > 0;
	/* That row has the UUID where virsh would misread the name. */
	const char *domain = vp_instance_text(s->vm, VP_COUNTER_DOMAIN);
	g_autofree char *remedy =
		can_mend ? remedy_for(setting,
				      domain && g_uuid_string_is_valid(domain) ? domain : vm,
				      instance)
			 : NULL;
	vp_result_add(results, vm, "setting", VP_WARNING, remedy, "%s%s%s is %s: %s", instance,
		      instance[0] ? ": " : "", row->name,
		      text ? text[0] ? text : "none"
			   : vp_amount(row->unit, vp_instance_last(s->its, setting->counter)).text,
		      setting->detail);
}

void vp_check_settings_of(struct vp_rollup *rollup, uint32_t pid, const char *name,
			  GPtrArray *results)
{
	struct subject s = { vp_rollup_get(rollup, 0), vp_rollup_get(rollup, pid), NULL };
	for (const struct setting *setting = settings; setting < settings + VP_COUNT(settings);
	     setting++) {
		enum vp_scope scope = vp_counter_rows[setting->counter].scope;
		s.its = s.vm;
		if (scope == VP_SCOPE_VM)
			check(setting, &s, name, results);
		VP_EACH(const struct vp_instance, device, vp_instance_list(s.vm, scope)) {
			s.its = device;
			check(setting, &s, name, results);
		}
	}
}

static void poll_once(struct vp_poller *poller, struct vp_counters *counters)
{
	struct vp_reading *reading = vp_poller_poll(poller, true);
	vp_poller_finish(poller);
	for (; reading; reading = vp_poller_take(poller)) {
		vp_counters_add(counters, reading);
		vp_reading_free(reading);
	}
}

void vp_check_settings(const GPtrArray *vms, GPtrArray *results)
{
	VP_AUTO(vp_poller_freep) struct vp_poller *poller = vp_poller_new();
	VP_AUTO(vp_counters_freep) struct vp_counters *counters = vp_counters_new();
	VP_EACH(const struct vp_vm, vm, vms)
		vp_poller_add(poller, vm);
	if (!vp_poller_has_vms(poller))
		return;
	/* A series is known only between two readings. */
	poll_once(poller, counters);
	uint64_t start = vp_now();
	poll_once(poller, counters);
	VP_AUTO(vp_rollup_freep)
	struct vp_rollup *rollup = vp_rollup_new(counters, &(struct vp_span){ start, vp_now() }, 1);
	VP_EACH(const struct vp_vm, vm, vms)
		if (vm->pid)
			vp_check_settings_of(rollup, vm->pid, vm->name, results);
}

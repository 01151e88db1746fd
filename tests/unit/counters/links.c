#include "host/counters/links.h"

#include "host/counters/descriptors.h"
#include "host/counters/reader.h"
#include "tests/unit/unit.h"

#include <fcntl.h>
#include <linux/if_packet.h>
#include <linux/if_tun.h>
#include <linux/pkt_cls.h>
#include <linux/rtnetlink.h>
#include <netlink/attr.h>
#include <netlink/msg.h>
#include <sched.h>
#include <sys/ioctl.h>

static void run(const char *command)
{
	int status;
	assert_true(g_spawn_command_line_sync(command, NULL, NULL, &status, NULL));
	assert_int_equal(status, 0);
}

static int open_queue(void)
{
	struct ifreq request = { .ifr_name = "tap0",
				 .ifr_flags = IFF_TAP | IFF_NO_PI | IFF_MULTI_QUEUE };
	int fd = open("/dev/net/tun", O_RDWR | O_CLOEXEC);
	assert_int_equal(ioctl(fd, TUNSETIFF, &request), 0);
	return fd;
}

static struct vp_link after_sending(struct vp_links *links, unsigned packets)
{
	struct sockaddr_ll to = { AF_PACKET, .sll_ifindex = (int)if_nametoindex("tap0") };
	VP_AUTO(vp_closep) int fd = socket(AF_PACKET, SOCK_RAW, 0);
	while (packets--)
		sendto(fd, (char[1000]){ 0 }, 1000, 0, (struct sockaddr *)&to, sizeof to);
	struct vp_link link;
	vp_links_update(links);
	assert_true(vp_links_get(links, vp_links_index(links, "tap0"), &link));
	return link;
}

/* Returns a counter of this process's tap, as its reader puts it. */
static uint64_t as_read(enum vp_counter counter)
{
	VP_AUTO(vp_reading_freep) struct vp_reading *reading = vp_reading_new(VP_PACE_STEADY, 1);
	struct vp_poll poll = { &vp_interfaces_reader, reading, "", NULL };
	void *state = NULL;
	poll.reader->begin(&poll);
	poll.reader->read_vm(&poll, &(struct vp_polled_vm){ .pid = getpid(), .proc = "/proc/self" },
			     &state);
	poll.reader->free_vm_state(state);
	poll.reader->free_state(poll.state);
	for (guint i = 0; i < reading->values->len; i++) {
		struct vp_counter_value value =
			g_array_index(reading->values, struct vp_counter_value, i);
		if (value.counter == counter && !g_strcmp0(value.owner.name, "tap0"))
			return value.number;
	}
	return UINT64_MAX;
}

static void a_real_tap_shows_its_queues_drops_and_limits(void **state)
{
	if (access("/dev/net/tun", W_OK) < 0 || unshare(CLONE_NEWNET) < 0)
		skip();
	VP_AUTO(vp_closep) int first = open_queue(), second = open_queue();
	assert_true(first >= 0 && second >= 0);
	VP_AUTO(vp_descriptors_freep)
	struct vp_descriptors *found = vp_descriptors_read("", getpid());
	const struct vp_open_tap *tap = found->taps->pdata[0];
	assert_string_equal(tap->name, "tap0");
	assert_int_equal(tap->queues, 2);

	/* Without an address, the kernel sends nothing of its own. */
	run("ip link set tap0 addrgenmode none txqueuelen 4");
	run("tc qdisc replace dev tap0 root noqueue");
	run("ip link set tap0 up");
	struct vp_links *links = vp_links_new(getpid());
	struct vp_link link = after_sending(links, 10);
	assert_int_equal(link.queue_length, 4);
	assert_int_equal(link.sent.drops, 6);
	assert_false(link.sent.control.is_a_limit);

	/* The bucket holds one packet, the queue three, and the next token is minutes away. */
	run("tc qdisc replace dev tap0 root tbf rate 2bps burst 1600 limit 3000");
	link = after_sending(links, 10);
	assert_string_equal(link.sent.control.kind, "tbf");
	assert_int_equal(link.sent.control.rate, 2);
	assert_int_equal(link.sent.control.backlog, 3);
	assert_int_equal(link.sent.control.drops, 6);
	assert_int_equal(write(first, (char[100]){ 0 }, 100), 100);
	assert_int_equal(as_read(VP_COUNTER_NET_TX_BYTES), 100);
	assert_int_equal(as_read(VP_COUNTER_NET_RX_QDISC_DROPS), 6);
	assert_int_equal(as_read(VP_COUNTER_NET_RX_LIMIT), 2);
	assert_int_equal(as_read(VP_COUNTER_NET_TX_LIMIT), UINT64_MAX);

	run("tc qdisc replace dev tap0 root handle 1: htb default 1");
	run("tc class add dev tap0 parent 1: classid 1:1 htb rate 5Gbps ceil 6Gbps quantum 1500");
	link = after_sending(links, 0);
	assert_string_equal(link.sent.control.kind, "htb");
	assert_int_equal(link.sent.control.rate, 5000000000);
	run("tc qdisc add dev tap0 ingress");
	link = after_sending(links, 0);
	assert_string_equal(link.received.control.hook, "ingress");
	run("tc filter add dev tap0 ingress u32 match u8 0 0 action mirred egress redirect dev lo");
	link = after_sending(links, 0);
	assert_string_equal(link.received.control.hook, "filters");
	assert_false(vp_links_get(links, 999, &link));
	vp_links_free(links);
}

/* The kernels that run the tests need not have netem or the policer, so these two messages are made
 * up. The field lab has the real ones. */
static struct nl_msg *message_about(int type, const char *kind)
{
	struct nl_msg *message = nlmsg_alloc_simple(type, 0);
	nlmsg_append(message, &(struct tcmsg){ 0 }, sizeof(struct tcmsg), 4);
	nla_put_string(message, TCA_KIND, kind);
	return message;
}

static struct vp_traffic_control parsed(struct nl_msg *message)
{
	struct vp_traffic_control control = { 0 };
	vp_traffic_control_parse(nlmsg_hdr(message), &control);
	nlmsg_free(message);
	return control;
}

static void netem_gives_its_delay(void **state)
{
	struct nl_msg *message = message_about(RTM_NEWQDISC, "netem");
	struct nlattr *options = nla_nest_start(message, TCA_OPTIONS);
	struct tc_netem_qopt netem = { .latency = UINT32_MAX };
	nlmsg_append(message, &netem, sizeof netem, 4);
	nla_put_u64(message, TCA_NETEM_LATENCY64, 30 * VP_MS);
	nla_nest_end(message, options);
	struct vp_traffic_control control = parsed(message);
	assert_true(control.is_a_limit);
	assert_int_equal(control.delay_ns, 30 * VP_MS);
	assert_int_equal(control.rate, 0);
}

static void a_policer_is_found_in_a_filter_and_among_its_actions(void **state)
{
	for (int is_an_action = 0; is_an_action <= 1; is_an_action++) {
		struct nl_msg *message = message_about(RTM_NEWTFILTER, "u32");
		struct nlattr *nests[4] = { nla_nest_start(message, TCA_OPTIONS) };
		int depth = 1;
		if (is_an_action) {
			nests[depth++] = nla_nest_start(message, TCA_U32_ACT);
			nests[depth++] = nla_nest_start(message, 1);
			nla_put_string(message, TCA_ACT_KIND, "police");
		}
		nests[depth++] =
			nla_nest_start(message, is_an_action ? TCA_ACT_OPTIONS : TCA_U32_POLICE);
		struct tc_police police = { .rate.rate = 125000 };
		nla_put(message, TCA_POLICE_TBF, sizeof police, &police);
		while (depth--)
			nla_nest_end(message, nests[depth]);
		struct vp_traffic_control control = parsed(message);
		assert_string_equal(control.kind, "police");
		assert_int_equal(control.rate, 125000);
	}
}

RUN_TESTS(cmocka_unit_test(a_real_tap_shows_its_queues_drops_and_limits),
	  cmocka_unit_test(netem_gives_its_delay),
	  cmocka_unit_test(a_policer_is_found_in_a_filter_and_among_its_actions))

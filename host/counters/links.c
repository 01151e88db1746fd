/* One dump of the links and one of the qdiscs serve all VMs. Classes and filters can only be dumped
 * link by link, so they are asked for only where a qdisc shows that somebody has set them up.
 *
 * The attributes are parsed here with libnl's core, because its route library exposes neither a
 * police action nor the rates of netem and cake. */
#include "host/counters/links.h"

#include "host/base/files.h"
#include "host/base/string_hash.h"

#include <fcntl.h>
#include <linux/gen_stats.h>
#include <linux/pkt_cls.h>
#include <linux/rtnetlink.h>
#include <linux/tc_act/tc_mirred.h>
#include <netlink/attr.h>
#include <netlink/msg.h>
#include <sched.h>

struct link_entry {
	struct vp_link link;
	bool is_ifb, has_htb, has_configured_root;
};

struct vp_links {
	struct nl_sock *socket;
	GHashTable *by_index, *by_name; /* of struct link_entry, which the first owns */
};

/* Copies an attribute's payload. Kernels lengthen their structs, so any size is accepted. */
static bool copy_payload(const struct nlattr *attribute, void *out, size_t size)
{
	memset(out, 0, size);
	return attribute && nla_memcpy(out, attribute, (int)size) > 0;
}

static struct nlattr *nested(const struct nlattr *parent, int type)
{
	return parent ? nla_find(nla_data(parent), nla_len(parent), type) : NULL;
}

static struct nlattr *tc_attribute(struct nlmsghdr *message, int type)
{
	return nlmsg_find_attr(message, sizeof(struct tcmsg), type);
}

static bool is_text(const struct nlattr *attribute, const char *text)
{
	return attribute && nla_strcmp(attribute, text) == 0;
}

/* A value that does not fit a struct's 32 bits comes in an attribute of its own. */
static uint64_t wide_or(const struct nlattr *wide, uint64_t narrow)
{
	uint64_t value;
	return copy_payload(wide, &value, sizeof value) ? value : narrow;
}

static void set_limit(struct vp_traffic_control *control, const char *kind, uint64_t rate)
{
	bool is_tighter = rate && (!control->rate || rate < control->rate);
	if (!control->is_a_limit || is_tighter)
		g_strlcpy(control->kind, kind, sizeof control->kind);
	if (is_tighter)
		control->rate = rate;
	control->is_a_limit = true;
}

/* netem's options are a struct that attributes follow. */
static void parse_netem(const struct nlattr *options, struct vp_traffic_control *control)
{
	struct tc_netem_qopt netem;
	struct tc_netem_rate rate;
	if (!copy_payload(options, &netem, sizeof netem))
		return;
	const struct nlattr *rest = (void *)((struct tc_netem_qopt *)nla_data(options) + 1);
	int left = nla_len(options) - (int)sizeof netem;
	copy_payload(nla_find(rest, left, TCA_NETEM_RATE), &rate, sizeof rate);
	set_limit(control, "netem", wide_or(nla_find(rest, left, TCA_NETEM_RATE64), rate.rate));
	/* The scheduler's tick is 64 ns. */
	control->delay_ns +=
		wide_or(nla_find(rest, left, TCA_NETEM_LATENCY64), (uint64_t)netem.latency * 64);
}

static void parse_qdisc(const struct nlattr *kind, const struct nlattr *options,
			struct vp_traffic_control *control)
{
	struct tc_tbf_qopt tbf;
	if (is_text(kind, "tbf") && copy_payload(nested(options, TCA_TBF_PARMS), &tbf, sizeof tbf))
		set_limit(control, "tbf", wide_or(nested(options, TCA_TBF_RATE64), tbf.rate.rate));
	else if (is_text(kind, "netem"))
		parse_netem(options, control);
	else if (is_text(kind, "cake") && wide_or(nested(options, TCA_CAKE_BASE_RATE64), 0))
		set_limit(control, "cake", wide_or(nested(options, TCA_CAKE_BASE_RATE64), 0));
	else if (is_text(kind, "hfsc"))
		set_limit(control, "hfsc", 0);
}

static void parse_police(const struct nlattr *options, struct vp_traffic_control *control)
{
	struct tc_police police;
	if (copy_payload(nested(options, TCA_POLICE_TBF), &police, sizeof police))
		set_limit(control, "police",
			  wide_or(nested(options, TCA_POLICE_RATE64), police.rate.rate));
}

static int parse_actions(const struct nlattr *actions, struct vp_traffic_control *control)
{
	struct nlattr *action;
	int left, target = 0;
	nla_for_each_nested(action, actions, left)
	{
		const struct nlattr *kind = nested(action, TCA_ACT_KIND);
		const struct nlattr *options = nested(action, TCA_ACT_OPTIONS);
		struct tc_mirred mirred;
		if (is_text(kind, "police"))
			parse_police(options, control);
		else if (is_text(kind, "mirred") &&
			 copy_payload(nested(options, TCA_MIRRED_PARMS), &mirred, sizeof mirred) &&
			 mirred.eaction == TCA_EGRESS_REDIR)
			target = (int)mirred.ifindex;
	}
	return target;
}

int vp_traffic_control_parse(struct nlmsghdr *message, struct vp_traffic_control *control)
{
	/* libvirt uses the older syntax, in which a policer is no action but part of the filter. */
	static const struct {
		const char *kind;
		int actions, police;
	} filters[] = {
		{ "u32", TCA_U32_ACT, TCA_U32_POLICE },
		{ "basic", TCA_BASIC_ACT, TCA_BASIC_POLICE },
		{ "fw", TCA_FW_ACT, TCA_FW_POLICE },
		{ "bpf", TCA_BPF_ACT, TCA_BPF_POLICE },
		{ "matchall", TCA_MATCHALL_ACT, -1 },
		{ "flower", TCA_FLOWER_ACT, -1 },
	};
	const struct nlattr *kind = tc_attribute(message, TCA_KIND);
	const struct nlattr *options = tc_attribute(message, TCA_OPTIONS);
	if (message->nlmsg_type == RTM_NEWQDISC) {
		parse_qdisc(kind, options, control);
		return 0;
	}
	for (size_t i = 0; i < VP_COUNT(filters); i++) {
		if (!is_text(kind, filters[i].kind))
			continue;
		parse_police(nested(options, filters[i].police), control);
		const struct nlattr *actions = nested(options, filters[i].actions);
		return actions ? parse_actions(actions, control) : 0;
	}
	return 0;
}

static struct gnet_stats_queue queue_stats(struct nlmsghdr *message)
{
	struct gnet_stats_queue stats;
	copy_payload(nested(tc_attribute(message, TCA_STATS2), TCA_STATS_QUEUE), &stats,
		     sizeof stats);
	return stats;
}

static struct link_entry *entry_of(const struct vp_links *links, int index)
{
	return g_hash_table_lookup(links->by_index, GINT_TO_POINTER(index));
}

static int add_link(struct nl_msg *reply, void *context)
{
	struct vp_links *links = context;
	struct nlmsghdr *message = nlmsg_hdr(reply);
	const struct ifinfomsg *info = nlmsg_data(message);
	struct nlattr *found[IFLA_MAX + 1];
	struct rtnl_link_stats64 stats;
	if (nlmsg_parse(message, sizeof *info, found, IFLA_MAX, NULL) < 0 || !found[IFLA_IFNAME] ||
	    !copy_payload(found[IFLA_STATS64], &stats, sizeof stats) ||
	    entry_of(links, info->ifi_index))
		return NL_SKIP;
	const struct nlattr *kind = nested(found[IFLA_LINKINFO], IFLA_INFO_KIND);
	struct link_entry *entry = g_new0(struct link_entry, 1);
	entry->is_ifb = is_text(kind, "ifb");
	entry->link = (struct vp_link){
		.index = info->ifi_index,
		.is_macvtap = is_text(kind, "macvtap") || is_text(kind, "ipvtap"),
		.queue_length = found[IFLA_TXQLEN] ? nla_get_u32(found[IFLA_TXQLEN]) : 0,
		.sent = { stats.tx_packets, stats.tx_bytes, stats.tx_dropped, { .kind = "" } },
		.received = { stats.rx_packets, stats.rx_bytes, stats.rx_dropped, { .kind = "" } },
	};
	nla_strlcpy(entry->link.name, found[IFLA_IFNAME], IF_NAMESIZE);
	g_strlcpy(entry->link.sent.control.device, entry->link.name, IF_NAMESIZE);
	g_strlcpy(entry->link.received.control.device, entry->link.name, IF_NAMESIZE);
	g_hash_table_insert(links->by_index, GINT_TO_POINTER(info->ifi_index), entry);
	g_hash_table_insert(links->by_name, entry->link.name, entry);
	return NL_OK;
}

static int add_qdisc(struct nl_msg *reply, void *context)
{
	struct nlmsghdr *message = nlmsg_hdr(reply);
	const struct tcmsg *tc = nlmsg_data(message);
	const struct nlattr *kind = tc_attribute(message, TCA_KIND);
	struct link_entry *entry = entry_of(context, tc->tcm_ifindex);
	if (!entry || !kind)
		return NL_SKIP;
	if (tc->tcm_parent == TC_H_INGRESS) {
		struct vp_traffic_control *control = &entry->link.received.control;
		nla_strlcpy(control->hook, kind, sizeof control->hook);
		control->drops = queue_stats(message).drops;
		return NL_OK;
	}
	struct vp_traffic_control *control = &entry->link.sent.control;
	/* The root's counters include those of its children. */
	if (tc->tcm_parent == TC_H_ROOT) {
		if (!control->is_a_limit)
			nla_strlcpy(control->kind, kind, sizeof control->kind);
		strcpy(control->hook, "root");
		control->drops = queue_stats(message).drops;
		control->backlog = queue_stats(message).qlen;
		entry->has_configured_root = tc->tcm_handle && !is_text(kind, "noqueue");
	}
	entry->has_htb |= is_text(kind, "htb");
	vp_traffic_control_parse(message, control);
	return NL_OK;
}

static bool dump(struct vp_links *links, int type, void *header, size_t size,
		 nl_recvmsg_msg_cb_t receive, void *context)
{
	nl_socket_modify_cb(links->socket, NL_CB_VALID, NL_CB_CUSTOM, receive, context);
	if (nl_send_simple(links->socket, type, NLM_F_DUMP, header, size) < 0)
		return false;
	/* A link that came or went meanwhile leaves the others right. */
	int r = nl_recvmsgs_default(links->socket);
	return r >= 0 || r == -NLE_DUMP_INTR;
}

void vp_links_update(struct vp_links *links)
{
	g_hash_table_remove_all(links->by_name);
	g_hash_table_remove_all(links->by_index);
	if (dump(links, RTM_GETLINK, &(struct ifinfomsg){ 0 }, sizeof(struct ifinfomsg), add_link,
		 links) &&
	    dump(links, RTM_GETQDISC, &(struct tcmsg){ 0 }, sizeof(struct tcmsg), add_qdisc, links))
		return;
	g_hash_table_remove_all(links->by_name);
	g_hash_table_remove_all(links->by_index);
}

/* The class of an htb that has run out of tokens most often, or else the slowest. */
struct tightest_class {
	uint64_t rate, overlimits;
};

static int add_class(struct nl_msg *reply, void *context)
{
	struct tightest_class *tightest = context;
	struct nlmsghdr *message = nlmsg_hdr(reply);
	const struct tcmsg *tc = nlmsg_data(message);
	const struct nlattr *options = tc_attribute(message, TCA_OPTIONS);
	struct tc_htb_opt htb;
	if (!is_text(tc_attribute(message, TCA_KIND), "htb") ||
	    !copy_payload(nested(options, TCA_HTB_PARMS), &htb, sizeof htb))
		return NL_SKIP;
	/* Only a class with a parent can borrow its way up to its ceiling. */
	uint64_t rate = tc->tcm_parent == TC_H_ROOT
				? wide_or(nested(options, TCA_HTB_RATE64), htb.rate.rate)
				: wide_or(nested(options, TCA_HTB_CEIL64), htb.ceil.rate);
	uint64_t overlimits = queue_stats(message).overlimits;
	if (!tightest->rate || overlimits > tightest->overlimits ||
	    (overlimits == tightest->overlimits && rate < tightest->rate))
		*tightest = (struct tightest_class){ rate, overlimits };
	return NL_OK;
}

struct filter_dump {
	struct vp_traffic_control *control;
	int target;
};

static int add_filter(struct nl_msg *reply, void *context)
{
	struct filter_dump *filters = context;
	int target = vp_traffic_control_parse(nlmsg_hdr(reply), filters->control);
	filters->target = target ? target : filters->target;
	return NL_OK;
}

/* Returns the index of the link to which the filters redirect, or 0. */
static int add_filters(struct vp_links *links, int index, uint32_t parent,
		       struct vp_traffic_control *control)
{
	struct tcmsg request = { .tcm_ifindex = index, .tcm_parent = parent };
	struct filter_dump filters = { control, 0 };
	dump(links, RTM_GETTFILTER, &request, sizeof request, add_filter, &filters);
	return filters.target;
}

static struct vp_traffic_control root_control(struct vp_links *links,
					      const struct link_entry *entry)
{
	struct vp_traffic_control control = entry->link.sent.control;
	struct tcmsg request = { .tcm_ifindex = entry->link.index };
	struct tightest_class tightest = { 0 };
	if (entry->has_htb)
		dump(links, RTM_GETTCLASS, &request, sizeof request, add_class, &tightest);
	if (tightest.rate)
		set_limit(&control, "htb", tightest.rate);
	if (entry->has_configured_root)
		add_filters(links, entry->link.index, 0, &control);
	return control;
}

bool vp_links_get(struct vp_links *links, int index, struct vp_link *out)
{
	const struct link_entry *entry = entry_of(links, index);
	if (!entry)
		return false;
	*out = entry->link;
	struct vp_traffic_control *egress = &out->sent.control, *ingress = &out->received.control;
	*egress = root_control(links, entry);
	if (!ingress->hook[0])
		return true;
	int target = add_filters(links, index, TC_H_MAKE(TC_H_CLSACT, TC_H_MIN_INGRESS), ingress);
	/* clsact counts the drops of both directions together. */
	if (!strcmp(ingress->hook, "clsact") && !ingress->is_a_limit && !egress->is_a_limit) {
		add_filters(links, index, TC_H_MAKE(TC_H_CLSACT, TC_H_MIN_EGRESS), egress);
		if (egress->is_a_limit) {
			strcpy(egress->hook, "filters");
			egress->drops += ingress->drops;
			ingress->drops = 0;
		}
	}
	if (target || !strcmp(ingress->hook, "clsact"))
		strcpy(ingress->hook, "filters");
	/* Received packets cannot be queued, so people shape them by a detour through an ifb. */
	const struct link_entry *detour = entry_of(links, target);
	if (detour && detour->is_ifb && !ingress->is_a_limit)
		*ingress = root_control(links, detour);
	return true;
}

int vp_links_index(const struct vp_links *links, const char *name)
{
	const struct link_entry *entry = g_hash_table_lookup(links->by_name, name);
	return entry ? entry->link.index : 0;
}

static void *open_socket(void *unused)
{
	struct nl_sock *socket = nl_socket_alloc();
	if (!socket || nl_connect(socket, NETLINK_ROUTE) < 0) {
		nl_socket_free(socket);
		return unused;
	}
	nl_socket_disable_auto_ack(socket);
	return socket;
}

/* A socket stays in the namespace in which it was made, so only a passing thread has to enter. */
static void *open_socket_in(void *path)
{
	VP_AUTO(vp_closep) int namespace = open(path, O_RDONLY | O_CLOEXEC);
	return namespace >= 0 && setns(namespace, CLONE_NEWNET) == 0 ? open_socket(NULL) : NULL;
}

struct vp_links *vp_links_new(uint32_t pid)
{
	g_autofree char *path = g_strdup_printf("/proc/%u/ns/net", pid);
	struct nl_sock *socket =
		vp_same_file(path, "/proc/thread-self/ns/net")
			? open_socket(NULL)
			: g_thread_join(g_thread_new("netns", open_socket_in, path));
	if (!socket)
		return NULL;
	struct vp_links *links = g_new(struct vp_links, 1);
	*links = (struct vp_links){ socket, g_hash_table_new_full(NULL, NULL, NULL, g_free),
				    g_hash_table_new(vp_string_hash, g_str_equal) };
	return links;
}

void vp_links_free(struct vp_links *links)
{
	if (!links)
		return;
	nl_socket_free(links->socket);
	g_hash_table_unref(links->by_name);
	g_hash_table_unref(links->by_index);
	g_free(links);
}

/* Reads what takes the host's CPUs away beneath its scheduler: interrupts, and its own hypervisor.
 *
 * /proc/interrupts has a number for each CPU and line, which is megabytes on a large host. So this
 * takes each line's total from /proc/stat, and asks only of the busy lines where they go. */
#include "host/base/files.h"
#include "host/counters/reader.h"

#define BUSY_IRQS_A_SECOND 500

/* The words of a CPU's line in /proc/stat. */
enum {
	STAT_IRQ = 6,
	STAT_SOFTIRQ,
	STAT_STEAL
};

struct interrupt_line {
	uint64_t count;
	bool was_busy;
};

struct history {
	GArray *lines; /* by number */
	uint64_t time;
};

static void read_cpus(struct vp_poll *poll, const char *stat)
{
	for (const char *line = stat; (line = strstr(line + 1, "\ncpu"));) {
		struct vp_owner cpu = VP_OF_HOST_CPU(vp_number_at(line + strlen("\ncpu"), 0));
		vp_reading_put(poll->reading, cpu, VP_COUNTER_CPU_INTERRUPTS,
			       vp_ns_of_ticks(vp_number_at(line, STAT_IRQ) +
					      vp_number_at(line, STAT_SOFTIRQ)));
		vp_reading_put(poll->reading, cpu, VP_COUNTER_CPU_STEAL,
			       vp_ns_of_ticks(vp_number_at(line, STAT_STEAL)));
	}
}

static void read_busy_line(struct vp_poll *poll, guint number, uint64_t count)
{
	g_autofree char *name = g_strdup_printf("%u", number);
	g_autofree char *in_proc = g_strdup_printf("%s/proc/irq/%u", poll->root, number);
	g_autofree char *in_sys = g_strdup_printf("%s/sys/kernel/irq/%u", poll->root, number);
	g_autofree char *cpus = vp_read_text(in_proc, "effective_affinity_list");
	g_autofree char *handlers = vp_read_text(in_sys, "actions");
	uint64_t cpu;
	vp_reading_put(poll->reading, VP_OF_NAME(0, name), VP_COUNTER_IRQ_COUNT, count);
	if (vp_text_number(cpus, NULL, &cpu) && !strpbrk(cpus, ",-"))
		vp_reading_put(poll->reading, VP_OF_NAME(0, name), VP_COUNTER_IRQ_CPU, cpu);
	vp_reading_put_text(poll->reading, VP_OF_NAME(0, name), VP_COUNTER_IRQ_NAME,
			    handlers ? g_strchomp(handlers) : "");
}

/* `counts` is what follows the total in the line "intr". */
static void read_lines(struct vp_poll *poll, const char *counts)
{
	struct history *history = poll->state;
	uint64_t busy = BUSY_IRQS_A_SECOND * (poll->reading->time - history->time) / VP_SECOND;
	for (guint number = 0; counts && *counts == ' '; number++) {
		uint64_t count = g_ascii_strtoull(counts, (char **)&counts, 10);
		if (number == history->lines->len)
			g_array_append_val(history->lines,
					   ((struct interrupt_line){ .count = count }));
		struct interrupt_line *line =
			&g_array_index(history->lines, struct interrupt_line, number);
		bool is_busy = vp_sub_sat(count, line->count) > busy;
		if (is_busy || line->was_busy)
			read_busy_line(poll, number, count);
		*line = (struct interrupt_line){ count, is_busy };
		counts += strcspn(counts, " \n");
	}
	history->time = poll->reading->time;
}

/* Each CPU has a line that opens with its packets, as 32 bits in hexadecimal. */
static void read_packets(struct vp_poll *poll, const char *proc)
{
	g_autofree char *table = vp_read_text(proc, "net/softnet_stat");
	uint64_t packets = 0;
	for (const char *line = table; line && *line; line = strchr(line + 1, '\n'))
		packets += g_ascii_strtoull(line, NULL, 16);
	if (table)
		vp_reading_put(poll->reading, VP_OF_HOST, VP_COUNTER_HOST_PACKETS, packets);
}

static void begin(struct vp_poll *poll)
{
	if (!poll->state)
		poll->state = g_memdup2(
			&(struct history){
				.lines = g_array_new(FALSE, FALSE, sizeof(struct interrupt_line)) },
			sizeof(struct history));
	g_autofree char *proc = g_strconcat(poll->root, "/proc", NULL);
	g_autofree char *stat = vp_read_text(proc, "stat");
	const char *totals = stat ? strstr(stat, "\nintr ") : NULL;
	if (!totals)
		return;
	read_cpus(poll, stat);
	read_lines(poll, strpbrk(totals + strlen("\nintr "), " \n"));
	read_packets(poll, proc);
}

static void free_history(void *history)
{
	g_array_unref(((struct history *)history)->lines);
	g_free(history);
}

const struct vp_counter_reader vp_interrupts_reader = {
	.name = "interrupts", .pace = VP_PACE_STEADY, .begin = begin, .free_state = free_history
};

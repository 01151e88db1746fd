#include "common/jitdump.h"
#include "common/perf_map.h"
#include "host/model/code_loads.h"
#include "tests/fuzz/fuzz.h"

static uint64_t as_it_is(const void *context, uint64_t timestamp, bool is_counter)
{
	(void)context, (void)is_counter;
	return timestamp;
}

/* Returns false if the host refuses the list. */
static bool look_up_each(struct vp_cursor list)
{
	struct vp_clock *clock = vp_clock_new();
	struct vp_dso dso = { .kind = VP_FILE_JIT, .symbols = vp_symbols_new(vp_symtab_new()) };
	bool taken = vp_code_loads_decode(list, clock, 50, &dso, dso.symbols);
	for (struct vp_code_load load; taken && list.left;) {
		vp_code_load_decode(&list, &load);
		struct vp_mapping m = { true, { .end = UINT64_MAX, .dso = &dso }, VP_FOREVER };
		vp_code_loads_narrow(&m, load.start, load.time);
		g_assert(m.map.start <= load.start &&
			 (load.start < m.map.end || load.start == UINT64_MAX));
		const struct vp_symbol *symbol = vp_symtab_find_offset(
			dso.symbols->table, load.start - m.map.start + m.map.offset);
		if (symbol)
			assert_harmless(vp_symtab_name(dso.symbols->table, symbol));
	}
	vp_symbols_unref(dso.symbols);
	vp_clock_free(clock);
	return taken;
}

/* The same bytes serve as a jitdump, as its process's memory, and as a hostile agent's list. */
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	VP_AUTO(memory_file_close) struct memory_file file = memory_file_of(data, size);
	VP_AUTO_BUFFER loads = { 0 };
	VP_AUTO_BUFFER untimed = { 0 };
	vp_jitdump_read(&(struct vp_jitdump_input){ .fd = file.fd,
						    .pid = 1,
						    .memory = size % 2 ? file.fd : -1,
						    .to_time = as_it_is },
			&loads, &untimed);
	/* No file of a guest's user may get the whole VM dropped. */
	g_assert(look_up_each(vp_buffer_cursor(&loads)));
	vp_symtab_free(vp_perf_map_parse(vp_buffer_text(&untimed)));
	look_up_each(vp_cursor_over(data, size));
	return 0;
}

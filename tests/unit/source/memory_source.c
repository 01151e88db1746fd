/* The source reads made-up RAM in this very process, and the real decoder judges what it stores. */
#include "host/capture/decoder.h"
#include "host/source/source.h"
#include "tests/unit/made_up_ram.h"
#include "tests/unit/unit.h"

#define BPF_CODE (MODULE_AREA + VP_MIB)
#define BIOS_TICKS 0x46c

struct run {
	struct made_up_ram *m;
	struct vp_vm *vm;
	struct vp_source_context context;
	struct vp_capture_input file;
	void *state;
	struct vp_model *model;
};

static const struct vp_source *source(void)
{
	return vp_source_find(VP_VIA_VMM, VP_GIVES_KERNEL);
}

static struct run *begin(struct made_up_ram *m)
{
	struct run *r = g_new0(struct run, 1);
	r->m = m;
	r->vm = vp_vm_new("guest", (uint32_t)getpid(), VP_VM_CHOSEN);
	r->file = (struct vp_capture_input){ memfd_create("capture", 0), "capture" };
	struct vp_capture *capture = vp_capture_new(dup(r->file.fd), r->file.name);
	const struct vp_collect_options options = { .follow = true,
						    .whole_files = true,
						    .timeout = VP_SECOND };
	vp_source_context_init(&r->context, r->vm, &options, capture,
			       vp_capture_add_vm(capture, r->vm->pid, "guest", r->vm->vcpu_tids));
	struct vp_failure failure;
	if (source()->open(&r->context, &r->state, &failure) < 0)
		fail_msg("%s", failure.error.message);
	assert_int_equal(source()->snapshot(r->state, &failure), 0);
	return r;
}

static void tick(struct made_up_ram *m)
{
	store(m, m->recipe.text + AT_CLOCK, load(m, m->recipe.text + AT_CLOCK) + VP_MS);
}

/* Lets the guest run until the source has stored something, and returns the time then. */
static uint64_t let_run(struct run *r)
{
	struct vp_failure failure;
	for (off_t size = lseek(r->file.fd, 0, SEEK_CUR); lseek(r->file.fd, 0, SEEK_CUR) == size;) {
		tick(r->m);
		assert_int_equal(source()->poll(r->state, &failure), 0);
	}
	return vp_now();
}

/* Returns a time between two checks of the guest as it is now. */
static uint64_t steady_time(struct run *r)
{
	uint64_t time = let_run(r);
	let_run(r);
	let_run(r);
	return time;
}

static void end(struct run *r)
{
	struct vp_failure failure;
	assert_int_equal(source()->stop(r->state, &failure), 0);
	source()->close(r->state);
	assert_int_equal(vp_capture_close(r->context.capture, &failure.error), 0);
	r->model = vp_model_new();
	const struct vp_decoder_options options = { .timebase = VP_RAW_TIMEBASE };
	assert_int_equal(vp_capture_load(&r->file, 1, &options, r->model, &failure.error), 0);
}

static void run_free(struct run *r)
{
	vp_model_free(r->model);
	vp_capture_free(r->context.capture);
	vp_source_context_clear(&r->context);
	vp_vm_free(r->vm);
	close(r->file.fd);
	g_free(r);
}
VP_DEFINE_FREEP(run)

/* Returns "" where there is no name. */
static const char *name_at(const struct run *r, uint64_t address, uint64_t time)
{
	const struct vp_boot *boot =
		vp_guest_boot_at(vp_model_find(r->model, r->vm->pid), time, &VP_ALWAYS);
	const struct vp_region *region =
		boot ? vp_kernel_find(vp_boot_kernel(boot), address, time) : NULL;
	if (!region || !region->symbols)
		return region ? region->name : "";
	const struct vp_symbol *symbol = vp_region_find_symbol(region, address);
	return symbol ? vp_symtab_name(region->symbols, symbol) : "";
}

static void code_that_is_replaced_has_the_name_of_its_time_or_none(void **state)
{
	MADE_UP_RAM(m, .layout = LIKE_7_2);
	uint64_t module = load_module(m, "disk", "old", MODULE_AREA);
	uint64_t program = load_bpf(m, "bpf_prog_old", BPF_CODE);
	VP_AUTO(run_freep) struct run *r = begin(m);
	uint64_t first = steady_time(r), program_changed = vp_now();
	list_remove(m, program);
	load_bpf(m, "bpf_prog_new", BPF_CODE);
	uint64_t second = steady_time(r), module_changed = vp_now();
	list_remove(m, module);
	load_module(m, "disk", "new", MODULE_AREA);
	uint64_t third = steady_time(r);
	end(r);
	assert_string_equal(name_at(r, BPF_CODE, first), "bpf_prog_old");
	assert_string_equal(name_at(r, BPF_CODE, program_changed), "");
	assert_string_equal(name_at(r, BPF_CODE, second), "bpf_prog_new");
	assert_string_equal(name_at(r, BPF_CODE + 64, second), "");
	assert_string_equal(name_at(r, MODULE_AREA, second), "old");
	assert_string_equal(name_at(r, MODULE_AREA, module_changed), "");
	assert_string_equal(name_at(r, MODULE_AREA, third), "new");
	assert_string_equal(name_at(r, MODULE_AREA + 64, third), "");
	assert_string_equal(name_at(r, BPF_CODE, third), "bpf_prog_new");
}

/* The old kernel stays whole in RAM. Returns a time at which the next one may run. */
static uint64_t reset(struct run *r)
{
	poke64(r->m, BIOS_TICKS, vp_now());
	struct vp_failure failure;
	for (uint64_t until = vp_now() + 400 * VP_MS; vp_now() < until;)
		assert_int_equal(source()->poll(r->state, &failure), 0);
	return vp_now();
}

static void a_kernel_that_a_reset_has_left_in_ram_names_nothing_later(void **state)
{
	MADE_UP_RAM(m, .prefix = "old");
	const uint64_t code = m->recipe.text + AT_FUNCTIONS;
	VP_AUTO(run_freep) struct run *r = begin(m);
	uint64_t before = steady_time(r), between = reset(r);
	m->recipe.prefix = "new";
	m->recipe.image_at += 32 * VP_MIB;
	boot_kernel(m);
	store(m, m->recipe.text + AT_CLOCK, 0);
	uint64_t after = steady_time(r), at_end = reset(r);
	end(r);
	assert_string_equal(name_at(r, code, before), "old0");
	assert_string_equal(name_at(r, code, between), "");
	assert_string_equal(name_at(r, code, after), "new0");
	assert_string_equal(name_at(r, code, at_end), "");
}

/* As when an agent has taken over, and was lost. */
static void open_again(struct run *r, bool after_reset)
{
	struct vp_failure failure;
	assert_int_equal(source()->stop(r->state, &failure), 0);
	source()->close(r->state);
	r->context.history->has_stored = true;
	if (after_reset)
		poke64(r->m, BIOS_TICKS, vp_now());
	assert_int_equal(source()->open(&r->context, &r->state, &failure), 0);
	assert_int_equal(source()->snapshot(r->state, &failure), 0);
}

static void a_second_opening_distinguishes_a_hang_from_a_reset(void **state)
{
	for (int is_reset = 0; is_reset <= 1; is_reset++) {
		MADE_UP_RAM(m, .layout = LIKE_7_2);
		VP_AUTO(run_freep) struct run *r = begin(m);
		uint64_t first_look = vp_now();
		open_again(r, is_reset);
		end(r);
		const struct vp_boot *boot =
			vp_guest_last_boot(vp_model_find(r->model, r->vm->pid));
		assert_int_equal(vp_boot_is_proven_at(boot, first_look), !is_reset);
	}
}

static void a_guest_whose_clock_stands_still_is_named(void **state)
{
	MADE_UP_RAM(m, .layout = LIKE_7_2);
	load_module(m, "disk", "work", MODULE_AREA);
	VP_AUTO(run_freep) struct run *r = begin(m);
	end(r);
	assert_string_equal(name_at(r, m->recipe.text + AT_FUNCTIONS, 1), "fn0");
	assert_string_equal(name_at(r, MODULE_AREA, vp_now()), "work");
}

static void the_text_that_is_asked_for_is_stored(void **state)
{
	MADE_UP_RAM(m, .layout = LIKE_7_2);
	load_module(m, "disk", "work", MODULE_AREA);
	VP_AUTO(run_freep) struct run *r = begin(m);
	const struct vp_fetch_request wanted[] = {
		{ .connection = 1, .text_start = m->recipe.text + AT_FUNCTIONS, .text_size = 32 },
		{ .connection = 1, .text_start = MODULE_AREA, .text_size = 64 },
	};
	for (size_t i = 0; i < VP_COUNT(wanted); i++)
		vp_fetch_queue_put(r->context.fetches, &wanted[i]);
	assert_int_equal(source()->fetch(r->state, &(struct vp_failure){ 0 }), 0);
	end(r);
	assert_int_equal(vp_guest_info(vp_model_find(r->model, r->vm->pid))->text.bytes, 96);
}

static size_t resident_pages(const struct made_up_ram *m)
{
	size_t count = 0, pages = m->recipe.nodes[0] / VP_PAGE;
	g_autofree uint8_t *is_resident = g_malloc(pages);
	assert_int_equal(mincore(block_start(m, 0), m->recipe.nodes[0], is_resident), 0);
	for (size_t i = 0; i < pages; i++)
		count += is_resident[i] & 1;
	return count;
}

static void no_page_is_made_resident(void **state)
{
	MADE_UP_RAM(m, .nodes = { 5 * GIB }, .image_at = 4 * GIB, .heap_at = 5 * GIB);
	load_module(m, "disk", "work", MODULE_AREA);
	size_t before = resident_pages(m);
	VP_AUTO(run_freep) struct run *r = begin(m);
	end(r);
	assert_string_equal(name_at(r, MODULE_AREA, vp_now()), "work");
	assert_int_equal(resident_pages(m), before);
}

RUN_TESTS(cmocka_unit_test(code_that_is_replaced_has_the_name_of_its_time_or_none),
	  cmocka_unit_test(a_kernel_that_a_reset_has_left_in_ram_names_nothing_later),
	  cmocka_unit_test(a_second_opening_distinguishes_a_hang_from_a_reset),
	  cmocka_unit_test(a_guest_whose_clock_stands_still_is_named),
	  cmocka_unit_test(the_text_that_is_asked_for_is_stored),
	  cmocka_unit_test(no_page_is_made_resident))

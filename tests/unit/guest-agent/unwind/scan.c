#include "guest-agent/unwind/scan.h"

#include "common/eh_frame.h"
#include "guest-agent/unwind/scan_cache.h"
#include "guest-agent/unwind/table.h"
#include "tests/unit/unit.h"

#include <dlfcn.h>
#include <linux/perf_event.h>
#include <stdio.h>
#include <sys/mman.h>

#define START 16 /* of the code in its image */
#define BYTES(text) vp_cursor_over(text, sizeof(text) - 1)
#define WORDS(...) \
	vp_cursor_over((const uint32_t[]){ __VA_ARGS__ }, sizeof((uint32_t[]){ __VA_ARGS__ }))

static struct vp_code code_of(struct vp_cursor bytes)
{
	static uint8_t image[256];
	memset(image, 0, sizeof(image));
	memcpy(image + START, bytes.at, bytes.left);
	return (struct vp_code){ vp_cursor_over(image, sizeof(image)), -1, 0, sizeof(image) };
}

/* `expected` says where the return address is, as "[sp+8]" or "r30", or is "" if nowhere. */
static void assert_found(const struct vp_unwind_arch *arch, const struct vp_scanned_frame *frame,
			 const char *expected)
{
	const struct vp_value v = frame->restored[0];
	char text[32] = "";
	if (frame->kind != VP_SCAN_NOTHING && frame->kind != VP_SCAN_JUMPS &&
	    v.kind == VP_VALUE_SUM)
		snprintf(text, sizeof(text), "r%d", v.reg);
	else if (frame->kind != VP_SCAN_NOTHING && frame->kind != VP_SCAN_JUMPS)
		snprintf(text, sizeof(text), "[%s%+d]",
			 v.reg == arch->sp   ? "sp"
			 : v.reg == arch->fp ? "fp"
					     : "other",
			 v.offset);
	assert_string_equal(text, expected);
}

static void assert_return(const struct vp_unwind_arch *arch, struct vp_cursor bytes, uint64_t at,
			  bool interrupted, const char *expected)
{
	const struct vp_code code = code_of(bytes);
	const struct vp_scanned_frame frame = vp_scan_frame(arch, &code, START + at, interrupted);
	assert_found(arch, &frame, expected);
}

static void the_way_to_the_return_tells_the_frame_at_each_instruction(void **state)
{
	/* push %rbx; sub $32, %rsp; 1: dec %ecx; jnz 1b; add $32, %rsp; pop %rbx; ret */
	const struct vp_cursor code =
		BYTES("\x53\x48\x83\xec\x20\xff\xc9\x75\xfc\x48\x83\xc4\x20\x5b\xc3");
	assert_return(&vp_unwind_x86_64, code, 0, true, "[sp+0]");
	assert_return(&vp_unwind_x86_64, code, 1, true, "[sp+8]");
	assert_return(&vp_unwind_x86_64, code, 7, true, "[sp+40]");
	assert_return(&vp_unwind_x86_64, code, 13, true, "[sp+8]");
	/* and $-16, %esp; leave; ret */
	assert_return(&vp_unwind_i386, BYTES("\x83\xe4\xf0\xc9\xc3"), 0, true, "[fp+4]");
}

static void a_return_address_is_followed_through_a_register(void **state)
{
	/* leave; pop %rcx; add %rbx, %rsp; push %rcx; ret */
	const struct vp_cursor code = BYTES("\xc9\x59\x48\x01\xdc\x51\xc3");
	assert_return(&vp_unwind_x86_64, code, 0, true, "[fp+8]");
	assert_return(&vp_unwind_x86_64, code, 2, true, "r2");
}

static void the_function_after_a_call_that_never_returns_is_not_taken_for_this_one(void **state)
{
	/* push %rax; call *%rdi; and then another function: push %rbx; pop %rbx; ret */
	const struct vp_cursor code = BYTES("\x50\xff\xd7\x53\x5b\xc3");
	assert_return(&vp_unwind_x86_64, code, 1, true, "");
	assert_return(&vp_unwind_x86_64, code, 3, false, "");
	/* call 1f; ret; 1: ret, and the same with a trap in the callee */
	assert_return(&vp_unwind_x86_64, BYTES("\xe8\1\0\0\0\xc3\xc3"), 5, false, "[sp+0]");
	assert_return(&vp_unwind_x86_64, BYTES("\xe8\1\0\0\0\xc3\xcc"), 5, false, "");
}

static void the_entry_refutes_a_frame_that_came_from_another_block(void **state)
{
	/* push %ebx; jz 1f; push %eax; call *%edi; 1: pop %ebx; ret */
	const struct vp_code code = code_of(BYTES("\x53\x74\3\x50\xff\xd7\x5b\xc3"));
	const struct vp_unwind_arch *arch = &vp_unwind_i386;
	const struct vp_scanned_frame wrong = vp_scan_frame(arch, &code, START + 6, false),
				      right = vp_scan_frame(arch, &code, START + 1, true);
	assert_int_equal(wrong.trust, VP_TRUST_UNLESS_REFUTED);
	assert_true(vp_scan_refutes(arch, &code, START, START + 6, false, &wrong));
	assert_false(vp_scan_refutes(arch, &code, START, START + 1, true, &right));
	assert_true(vp_scan_refutes(arch, &code, START + 7, START + 1, true, &right));
}

static enum vp_scan_trust trust_at(const struct vp_unwind_arch *arch, struct vp_cursor bytes,
				   uint64_t at, bool interrupted)
{
	const struct vp_code code = code_of(bytes);
	const struct vp_scanned_frame frame = vp_scan_frame(arch, &code, START + at, interrupted);
	assert_int_not_equal(frame.kind, VP_SCAN_NOTHING);
	return frame.trust;
}

static void a_frame_that_another_way_contradicts_needs_its_entry(void **state)
{
	const struct vp_unwind_arch *arch = &vp_unwind_x86_64;
	/* jz 1f; call *%rdi; pop %rbx; ret; 1: call *%rsi; pop %rbx; pop %rbp; ret */
	assert_int_equal(
		trust_at(arch, BYTES("\x74\4\xff\xd7\x5b\xc3\xff\xd6\x5b\x5d\xc3"), 0, true),
		VP_TRUST_IF_CONFIRMED);
	/* The second way only runs into a function that returns at once. */
	assert_int_equal(trust_at(arch, BYTES("\x74\4\xff\xd7\x5b\xc3\xff\xd6\xc3"), 0, true),
			 VP_TRUST_UNLESS_REFUTED);
}

static void what_follows_an_endless_call_needs_its_entry(void **state)
{
	const struct vp_unwind_arch *arch = &vp_unwind_x86_64;
	/* call 1f; pop %rbx; ret; 1: jmp 1b, and the same with a callee that returns */
	assert_int_equal(trust_at(arch, BYTES("\xe8\2\0\0\0\x5b\xc3\xeb\xfe"), 5, false),
			 VP_TRUST_IF_CONFIRMED);
	assert_int_equal(trust_at(arch, BYTES("\xe8\2\0\0\0\x5b\xc3\xc3"), 5, false),
			 VP_TRUST_UNLESS_REFUTED);
}

static void a_jump_through_a_slot_may_stay_in_the_function(void **state)
{
	const struct vp_unwind_arch *arch = &vp_unwind_x86_64;
	/* push %rbx; jmp *1(%rip) */
	const struct vp_code code = code_of(BYTES("\x53\xff\x25\1\0\0\0"));
	const struct vp_scanned_frame frame = vp_scan_frame(arch, &code, START + 1, true);
	assert_int_equal(frame.trust, VP_TRUST_IF_CONFIRMED);
	assert_true(vp_scan_refutes(arch, &code, START, START + 1, true, &frame));
	assert_false(vp_scan_refutes(arch, &code, START + 1, START + 1, true, &frame));
}

static void the_prologue_of_the_function_before_needs_its_entry(void **state)
{
	/* stp x29, x30, [sp, #-16]!; mov x29, sp; blr x0; and then another function:
	 * sub sp, sp, #32; stp x29, x30, [sp]; mov x29, sp; 1: b 1b */
	const struct vp_cursor code = WORDS(0xa9bf7bfd, 0x910003fd, 0xd63f0000, 0xd10083ff,
					    0xa9007bfd, 0x910003fd, 0x14000000);
	assert_int_equal(trust_at(&vp_unwind_arm64, code, 24, true), VP_TRUST_IF_CONFIRMED);
}

static void what_the_code_does_not_tell_stays_unknown(void **state)
{
	/* 1: pop %rax; dec %ecx; jnz 1b; ret */
	assert_return(&vp_unwind_x86_64, BYTES("\x58\xff\xc9\x75\xfb\xc3"), 0, true, "");
	/* movq %xmm0, %rsp; ret */
	assert_return(&vp_unwind_x86_64, BYTES("\x66\x48\x0f\x7e\xc4\xc3"), 0, true, "");
	/* jmp *%rax */
	assert_return(&vp_unwind_x86_64, BYTES("\xff\xe0"), 0, true, "");
	/* mov (%rdi), %rsp; ret */
	assert_return(&vp_unwind_x86_64, BYTES("\x48\x8b\x27\xc3"), 0, true, "");
	/* 1: sub $4096, %rsp; cmp %r11, %rsp; jne 1b; add $65536, %rsp; ret */
	assert_return(&vp_unwind_x86_64,
		      BYTES("\x48\x81\xec\0\x10\0\0\x4c\x39\xdc\x75\xf4\x48\x81\xc4\0\0\1\0\xc3"),
		      0, true, "");
}

static void an_endless_function_is_scanned_from_its_prologue(void **state)
{
	/* push %rbp; mov %rsp, %rbp; sub $16, %rsp; 1: jmp 1b */
	const struct vp_code code = code_of(BYTES("\x55\x48\x89\xe5\x48\x83\xec\x10\xeb\xfe"));
	const struct vp_scanned_frame frame =
		vp_scan_frame(&vp_unwind_x86_64, &code, START + 8, true);
	assert_found(&vp_unwind_x86_64, &frame, "[fp+8]");
	assert_int_equal(frame.record_at, 16);
	/* HotSpot's: mov %eax, -0x14000(%rsp); push %rbp; sub $16, %rsp; 1: jmp 1b */
	assert_return(&vp_unwind_x86_64,
		      BYTES("\x89\x84\x24\0\xc0\xfe\xff\x55\x48\x83\xec\x10\xeb\xfe"), 12, true,
		      "[sp+24]");
}

static void arm64_returns_by_the_link_register_or_by_its_slot(void **state)
{
	/* stp x29, x30, [sp, #-32]!; mov x29, sp; blr x0; ldp x29, x30, [sp], #32; ret */
	const struct vp_cursor code =
		WORDS(0xa9be7bfd, 0x910003fd, 0xd63f0000, 0xa8c27bfd, 0xd65f03c0);
	assert_return(&vp_unwind_arm64, code, 0, true, "r30");
	assert_return(&vp_unwind_arm64, code, 12, false, "[sp+8]");
	assert_return(&vp_unwind_arm64, code, 16, true, "r30");
	/* blr x0; and then a leaf: ret */
	assert_return(&vp_unwind_arm64, WORDS(0xd63f0000, 0xd65f03c0), 4, false, "");
}

static void code_that_a_jit_has_replaced_counts_only_for_later_samples(void **state)
{
	VP_AUTO(vp_closep) int memory = memfd_create("code", 0);
	g_autofree struct vp_scan_cache *cache = vp_scan_cache_new();
	struct vp_scan_query query = { .arch = &vp_unwind_x86_64,
				       .code = { .memory = memory, .end = 64 },
				       .code_id = 1,
				       .pc = START,
				       .interrupted = true };
	/* Each is "mov $N, %al", some pops and a return. The process ends after the last. */
	const struct {
		const char *code;
		uint64_t sampled_at, now;
		const char *expected;
	} steps[] = { { "\xb0\1\x5b\xc3", 1, 2, "[sp+8]" },
		      { "\xb0\2\x5b\xc3", 3, 4, "[sp+8]" },
		      { "\xb0\2\x5b\x5b\xc3", 5, 6, "" },
		      { "\xb0\2\x5b\x5b\xc3", 7, 8, "[sp+16]" },
		      { "", 9, 10, "[sp+16]" } };
	for (size_t i = 0; i < VP_COUNT(steps); i++) {
		const size_t len = strlen(steps[i].code);
		assert_int_equal(ftruncate(memory, 0), 0);
		assert_int_equal(pwrite(memory, steps[i].code, len, START), len);
		query.sampled_at = steps[i].sampled_at;
		query.now = steps[i].now;
		assert_found(query.arch, vp_scan_cache_find(cache, &query), steps[i].expected);
	}
}

/* The C library's own tables are the judge. A few of those for its assembly are wrong. */
static void the_scan_agrees_with_the_tables_of_the_c_library(void **state)
{
	const struct vp_unwind_arch *arch = vp_unwind_arch_of(PERF_SAMPLE_REGS_ABI_64);
	Dl_info library;
	g_autofree char *image = NULL;
	gsize size = 0;
	assert_true(dladdr(dlsym(RTLD_DEFAULT, "gnu_get_libc_version"), &library));
	assert_true(g_file_get_contents(library.dli_fname, &image, &size, NULL));
	struct vp_unwind_table *table = vp_unwind_table_new(vp_cursor_over(image, size), arch);
	VP_AUTO(vp_elf_endp) Elf *elf = elf_memory(image, size);
	struct vp_eh_frame walk = vp_eh_frame_of(elf);
	size_t right = 0, wrong = 0;
	for (struct vp_fde fde; vp_eh_frame_next(&walk, &fde);) {
		const struct vp_code code = vp_unwind_table_code(table, fde.start);
		struct vp_instruction in = { .flow = VP_FLOW_NEXT };
		/* Up to its first jump, a function has no padding. */
		for (uint64_t pc = fde.start; pc < fde.start + fde.size && in.flow == VP_FLOW_NEXT;
		     pc += in.size) {
			in = arch->decode(vp_cursor_over(image + pc, size - pc));
			const struct vp_unwind_row *row = vp_unwind_table_row(table, pc);
			if (row->kind != VP_ROW_CFI || row->cfa.kind != VP_RULE_REGISTER || pc % 8)
				continue;
			const struct vp_scanned_frame frame = vp_scan_frame(arch, &code, pc, true);
			const struct vp_value sp = frame.restored[1];
			if (frame.kind == VP_SCAN_RETURNS && frame.trust != VP_TRUST_IF_CONFIRMED &&
			    sp.kind == VP_VALUE_SUM && sp.reg == row->cfa.reg)
				++*((uint64_t)sp.offset == row->cfa.offset ? &right : &wrong);
		}
	}
	vp_unwind_table_free(table);
	assert_true(right > 1000);
	assert_in_range(wrong, 0, right / 200);
}

RUN_TESTS(cmocka_unit_test(the_way_to_the_return_tells_the_frame_at_each_instruction),
	  cmocka_unit_test(a_return_address_is_followed_through_a_register),
	  cmocka_unit_test(the_function_after_a_call_that_never_returns_is_not_taken_for_this_one),
	  cmocka_unit_test(the_entry_refutes_a_frame_that_came_from_another_block),
	  cmocka_unit_test(a_frame_that_another_way_contradicts_needs_its_entry),
	  cmocka_unit_test(what_follows_an_endless_call_needs_its_entry),
	  cmocka_unit_test(a_jump_through_a_slot_may_stay_in_the_function),
	  cmocka_unit_test(the_prologue_of_the_function_before_needs_its_entry),
	  cmocka_unit_test(what_the_code_does_not_tell_stays_unknown),
	  cmocka_unit_test(an_endless_function_is_scanned_from_its_prologue),
	  cmocka_unit_test(arm64_returns_by_the_link_register_or_by_its_slot),
	  cmocka_unit_test(code_that_a_jit_has_replaced_counts_only_for_later_samples),
	  cmocka_unit_test(the_scan_agrees_with_the_tables_of_the_c_library))

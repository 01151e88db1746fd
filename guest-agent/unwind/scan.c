#include "guest-agent/unwind/scan.h"

#include <unistd.h>

#define WINDOW_SIZE 1024
#define MAX_STEPS 8192 /* instructions for one question */
#define MAX_WAITING 256
#define MAX_SLOTS 16
#define SEEN_SLOTS 4096
#define MAX_NESTING 2 /* of callees that are scanned to see whether they come back */
#define MAX_FUNCTION_SIZE (16U << 10)

struct slot {
	struct vp_value address, value;
};

/* One way through the code. */
struct path {
	uint64_t at;
	struct vp_value regs[VP_UNWIND_REGISTERS];
	struct slot slots[MAX_SLOTS]; /* what it has stored */
	uint16_t slot_count, opaque_count;
	struct vp_value call_sp; /* the highest stack pointer at a call that may not come back */
	bool has_popped;	 /* its last use of the stack restored a caller's register */
};

struct scan {
	const struct vp_unwind_arch *arch;
	const struct vp_code *code;
	uint64_t goal, callee; /* if one is not 0, it is looked for in place of a return */
	unsigned steps, nesting;
	bool checks_callees, has_doubted;
	bool has_missed;    /* some way was not followed to its end */
	bool compares_ways; /* it goes on after a return, to see whether the other ways agree */
	bool depth_varies;  /* two ways meet at different depths, and no call is to blame */
	/* If a call may be to blame, the later way implies another frame. This is the most by which
	 * such a frame, at that call, is larger than the found one. */
	int64_t rival;
	struct vp_scanned_frame found;
	uint64_t window_at;
	size_t window_len;
	uint8_t window[WINDOW_SIZE];
};

/* A queue with two ends, and the jumps and calls that some path has passed. */
struct search {
	struct path waiting[MAX_WAITING];
	size_t first, count, seen_count;
	bool is_full;
	uint32_t seen[SEEN_SLOTS];
	struct vp_value seen_sp[SEEN_SLOTS];
};

static const struct vp_value unknown = { .kind = VP_VALUE_UNKNOWN };

size_t vp_code_read(const struct vp_code *code, uint64_t at, uint8_t *out, size_t size)
{
	if (at < code->start || at >= code->end)
		return 0;
	size = size < code->end - at ? size : (size_t)(code->end - at);
	if (!code->image.left) {
		const ssize_t len =
			code->memory < 0 ? 0 : pread(code->memory, out, size, (off_t)at);
		return len > 0 ? (size_t)len : 0;
	}
	if (at >= code->image.left)
		return 0;
	size = size < code->image.left - at ? size : (size_t)(code->image.left - at);
	memcpy(out, code->image.at + at, size);
	return size;
}

static struct vp_cursor code_at(struct scan *s, uint64_t at)
{
	if (at < s->window_at || at - s->window_at + VP_INSTRUCTION_MAX_SIZE > s->window_len) {
		s->window_at = at;
		s->window_len = vp_code_read(s->code, at, s->window, sizeof(s->window));
	}
	const size_t skipped = (size_t)(at - s->window_at);
	return vp_cursor_over(s->window + skipped, s->window_len - skipped);
}

static struct vp_value sum(unsigned reg, int64_t offset)
{
	return (struct vp_value){ VP_VALUE_SUM, (uint16_t)reg, (int32_t)offset };
}

static bool is_address(struct vp_value v)
{
	return v.kind == VP_VALUE_SUM || v.kind == VP_VALUE_OPAQUE;
}

static struct vp_value plus(struct vp_value v, int32_t offset)
{
	if (offset && (!is_address(v) || __builtin_add_overflow(v.offset, offset, &v.offset)))
		return unknown;
	return v;
}

static bool have_one_base(struct vp_value a, struct vp_value b)
{
	return a.kind != VP_VALUE_UNKNOWN && a.kind == b.kind && a.reg == b.reg;
}

static bool are_equal(struct vp_value a, struct vp_value b)
{
	return have_one_base(a, b) && a.offset == b.offset;
}

static struct vp_value value_of(const struct path *p, unsigned reg)
{
	return reg < VP_UNWIND_REGISTERS ? p->regs[reg] : unknown;
}

static struct vp_value load(const struct scan *s, const struct path *p, struct vp_value address)
{
	for (size_t i = 0; i < p->slot_count; i++)
		if (are_equal(p->slots[i].address, address))
			return p->slots[i].value;
	if (address.kind != VP_VALUE_SUM || (address.reg == s->arch->sp && address.offset < 0))
		return unknown;
	address.kind = VP_VALUE_STORED;
	return address;
}

/* A prologue's stores come first, so those that find no room are of variables. A return address
 * may be pushed at any time, and takes the last slot. */
static void store(const struct scan *s, struct path *p, struct vp_value address,
		  struct vp_value value)
{
	const struct vp_value sp = p->regs[s->arch->sp];
	if (!is_address(address) ||
	    (!have_one_base(address, sp) && !have_one_base(address, p->regs[s->arch->fp])))
		return;
	size_t i = 0;
	while (i < p->slot_count && !are_equal(p->slots[i].address, address))
		i++;
	if (i == p->slot_count && p->slot_count < MAX_SLOTS)
		p->slot_count++;
	p->slots[i < MAX_SLOTS ? i : MAX_SLOTS - 1] = (struct slot){ address, value };
}

static bool is_preserved(const struct vp_unwind_arch *arch, unsigned reg)
{
	for (size_t i = 1; i < arch->restored_count; i++)
		if (arch->restored[i] == reg)
			return true;
	return false;
}

static void run_moves(const struct scan *s, struct path *p, const struct vp_instruction *in)
{
	const uint8_t sp = s->arch->sp;
	bool restores = false;
	for (const struct vp_move *m = in->moves; m < in->moves + in->move_count; m++) {
		const struct vp_value address = plus(value_of(p, m->base), m->offset);
		if (m->kind == VP_MOVE_STORE) {
			store(s, p, address, value_of(p, m->reg));
			continue;
		}
		p->regs[m->reg] = m->kind == VP_MOVE_LOAD ? load(s, p, address) : address;
		restores |= m->kind == VP_MOVE_LOAD && is_preserved(s->arch, m->reg);
		if (m->reg != sp)
			continue;
		p->has_popped = restores || (p->has_popped && m->offset > 0);
		if (!is_address(p->regs[sp]))
			p->regs[sp] = (struct vp_value){ VP_VALUE_OPAQUE, ++p->opaque_count, 0 };
	}
}

static void pass_call(const struct scan *s, struct path *p, bool comes_back)
{
	const struct vp_value sp = p->regs[s->arch->sp];
	struct vp_value kept[VP_UNWIND_REGISTERS] = { unknown };
	for (size_t i = 1; i < s->arch->restored_count; i++)
		kept[s->arch->restored[i]] = p->regs[s->arch->restored[i]];
	memcpy(p->regs, kept, sizeof(kept));
	if (!comes_back && (!have_one_base(sp, p->call_sp) || sp.offset > p->call_sp.offset))
		p->call_sp = sp;
	p->has_popped = false;
}

static bool is_beyond_call(const struct path *p)
{
	return p->call_sp.kind != VP_VALUE_UNKNOWN;
}

/* `sp` is where the path has the stack pointer, and `earlier` where another has had it. */
static void compare_ways(struct scan *s, const struct path *p, struct vp_value sp,
			 struct vp_value earlier)
{
	if (sp.kind != VP_VALUE_SUM || !have_one_base(sp, earlier) || sp.offset == earlier.offset)
		return;
	const int64_t rival = (int64_t)sp.offset - earlier.offset - p->call_sp.offset;
	s->depth_varies |= !is_beyond_call(p);
	if (have_one_base(sp, p->call_sp) && rival > s->rival)
		s->rival = rival;
}

static struct path start_at(const struct scan *s, uint64_t at)
{
	struct path p = { .at = at };
	for (unsigned reg = 0; reg < VP_UNWIND_REGISTERS; reg++)
		p.regs[reg] = reg == s->arch->pc ? unknown : sum(reg, 0);
	return p;
}

/* What a call adds to the stack. */
static int32_t pushed_by_call(const struct vp_unwind_arch *arch)
{
	return vp_unwind_pushes_return_address(arch) ? arch->word_size : 0;
}

/* Takes the path's registers for the caller's, unless the path has run into another function, or a
 * better proof is known. `sp` is the caller's. */
static void conclude(struct scan *s, const struct path *p, enum vp_scan_kind kind,
		     struct vp_value return_address, struct vp_value sp)
{
	const struct vp_unwind_arch *arch = s->arch;
	if (s->goal || s->callee ||
	    (return_address.kind != VP_VALUE_STORED &&
	     (return_address.kind != VP_VALUE_SUM || return_address.offset)))
		return;
	if (have_one_base(sp, p->call_sp) &&
	    (int64_t)sp.offset - pushed_by_call(arch) <= p->call_sp.offset) {
		s->has_doubted = true;
		return;
	}
	if (kind == VP_SCAN_RETURNS && s->found.kind == kind)
		compare_ways(s, p, sp, s->found.restored[VP_UNWIND_RESTORED_SP]);
	if (s->found.kind && s->found.kind <= kind)
		return;
	s->found.kind = (uint16_t)kind;
	s->found.trust = is_beyond_call(p) ? VP_TRUST_UNLESS_REFUTED : VP_TRUST_FULL;
	for (size_t i = 0; i < arch->restored_count; i++)
		s->found.restored[i] = !i			       ? return_address
				       : arch->restored[i] == arch->sp ? sp
								       : p->regs[arch->restored[i]];
}

/* The stack is as it was at the function's entry, `above` bytes over the stack pointer. */
static void conclude_at_entry(struct scan *s, const struct path *p, enum vp_scan_kind kind,
			      int32_t above)
{
	const struct vp_value sp = plus(p->regs[s->arch->sp], above);
	const int32_t pushed = pushed_by_call(s->arch);
	conclude(s, p, kind, pushed ? load(s, p, sp) : p->regs[s->arch->link], plus(sp, pushed));
}

/* Whether an x86 instruction points the frame pointer at its old value, which was just pushed. */
static bool makes_record(const struct scan *s, const struct path *p,
			 const struct vp_instruction *in)
{
	const struct vp_unwind_arch *arch = s->arch;
	const struct vp_move *m = in->moves;
	return pushed_by_call(arch) && in->move_count == 1 && m->kind == VP_MOVE_ADD &&
	       m->reg == arch->fp && m->base == arch->sp && !m->offset &&
	       are_equal(load(s, p, p->regs[arch->sp]), p->regs[arch->fp]);
}

/* A jump to an address from elsewhere may also stay in the function. */
static void end_in_jump(struct scan *s, const struct path *p, enum vp_scan_kind kind,
			enum vp_scan_trust trust)
{
	const uint16_t before = s->found.kind;
	conclude_at_entry(s, p, kind, 0);
	if (s->found.kind != before)
		s->found.trust = (uint8_t)trust;
}

static void end_in_tail_call(struct scan *s, const struct path *p)
{
	const bool has_freed_frame = p->has_popped || p->regs[s->arch->sp].offset > 0;
	s->has_missed = true;
	end_in_jump(s, p, VP_SCAN_PROVEN,
		    has_freed_frame ? VP_TRUST_UNLESS_REFUTED : VP_TRUST_IF_CONFIRMED);
}

/* An interpreter returns by a jump to an address that it has popped, with the stack in any state.
 */
static void end_in_computed_jump(struct scan *s, const struct path *p, struct vp_value target)
{
	s->has_missed = true;
	if (target.kind != VP_VALUE_STORED ||
	    (target.reg != s->arch->sp && target.reg != s->arch->fp))
		end_in_jump(s, p, p->has_popped ? VP_SCAN_PROVEN : VP_SCAN_JUMPS,
			    VP_TRUST_IF_CONFIRMED);
}

static bool is_first_visit(struct scan *s, struct search *search, const struct path *p)
{
	const struct vp_value sp = p->regs[s->arch->sp];
	const uint32_t key = (uint32_t)p->at + 1;
	size_t i = (size_t)(p->at * 0x9e3779b97f4a7c15 >> 32) % SEEN_SLOTS;
	while (search->seen[i] && search->seen[i] != key)
		i = (i + 1) % SEEN_SLOTS;
	if (search->seen[i]) {
		compare_ways(s, p, sp, search->seen_sp[i]);
		return false;
	}
	search->seen[i] = key;
	search->seen_sp[i] = sp;
	return ++search->seen_count < SEEN_SLOTS / 2;
}

static void put_off(struct search *search, const struct path *p, uint64_t at, bool goes_first)
{
	search->is_full |= search->count == MAX_WAITING;
	if (search->count == MAX_WAITING)
		return;
	if (goes_first)
		search->first = (search->first + MAX_WAITING - 1) % MAX_WAITING;
	struct path *copy =
		&search->waiting[(search->first + (goes_first ? 0 : search->count)) % MAX_WAITING];
	*copy = *p;
	copy->at = at;
	search->count++;
}

static bool explore(struct scan *s, struct path *p);

/* NOLINTNEXTLINE(misc-no-recursion) */
static bool comes_back(struct scan *s, uint64_t call_end, int64_t distance)
{
	if (!s->checks_callees || !distance || s->nesting == MAX_NESTING)
		return false;
	struct scan callee = { .arch = s->arch,
			       .code = s->code,
			       .steps = s->steps,
			       .nesting = s->nesting + 1,
			       .checks_callees = true };
	struct path p = start_at(s, call_end + (uint64_t)distance);
	const bool returns = explore(&callee, &p) && callee.found.trust == VP_TRUST_FULL;
	s->steps = callee.steps;
	return returns;
}

/* Runs a path until it ends or calls. Returns true if it has found what the scan looks for. */
/* NOLINTNEXTLINE(misc-no-recursion) */
static bool follow(struct scan *s, struct search *search, struct path *p)
{
	while (s->steps++ < MAX_STEPS) {
		const struct vp_instruction in = s->arch->decode(code_at(s, p->at));
		if (s->goal && (s->goal == p->at || s->goal - p->at < in.size))
			return true;
		if (in.flow != VP_FLOW_NEXT && !is_first_visit(s, search, p))
			return false;
		if (makes_record(s, p, &in))
			conclude_at_entry(s, p, VP_SCAN_PROVEN, s->arch->word_size);
		run_moves(s, p, &in);
		p->at += in.size;
		const uint64_t target = p->at + (uint64_t)in.distance;
		switch (in.flow) {
		case VP_FLOW_NEXT:
			break;
		case VP_FLOW_BRANCH:
			put_off(search, p, target, true);
			break;
		case VP_FLOW_JUMP:
			if (target < s->code->start || target >= s->code->end)
				end_in_computed_jump(s, p, unknown);
			p->at = target;
			break;
		case VP_FLOW_CALL:
			if (in.distance && target == s->callee)
				return true;
			pass_call(s, p, comes_back(s, p->at, in.distance));
			put_off(search, p, p->at, false);
			return false;
		case VP_FLOW_RETURN:
			conclude(s, p, VP_SCAN_RETURNS, p->regs[in.through], p->regs[s->arch->sp]);
			return s->found.kind == VP_SCAN_RETURNS && !s->compares_ways;
		case VP_FLOW_TAIL_CALL:
			end_in_tail_call(s, p);
			return false;
		case VP_FLOW_COMPUTED:
			end_in_computed_jump(s, p, value_of(p, in.through));
			return false;
		case VP_FLOW_STOP:
			return false;
		}
	}
	return false;
}

/* Returns true if it has found what the scan looks for, and leaves that path in `p`. */
/* NOLINTNEXTLINE(misc-no-recursion) */
static bool explore(struct scan *s, struct path *p)
{
	struct search search;
	search.first = search.count = search.seen_count = 0;
	search.is_full = false;
	memset(search.seen, 0, sizeof(search.seen));
	while (!follow(s, &search, p)) {
		const bool is_spent = s->steps >= MAX_STEPS || search.seen_count >= SEEN_SLOTS / 2;
		s->has_missed |= is_spent || search.is_full;
		if (is_spent || !search.count)
			return false;
		*p = search.waiting[search.first];
		search.first = (search.first + 1) % MAX_WAITING;
		search.count--;
		/* What lies beyond a call cannot speak against a return that needs none. */
		if (is_beyond_call(p) && s->found.kind == VP_SCAN_RETURNS &&
		    s->found.trust == VP_TRUST_FULL)
			return true;
	}
	return true;
}

/* Returns how far the call that ends at `pc` goes, or 0 if it is indirect. */
static int64_t distance_of_call(const struct scan *s, uint64_t pc)
{
	uint8_t call[8];
	int64_t distance = 0;
	const size_t len = vp_code_read(s->code, pc - sizeof(call), call, sizeof(call));
	s->arch->ends_in_call(vp_cursor_over(call, len), &distance);
	return distance;
}

static void scan_once(struct scan *s, uint64_t pc, bool interrupted)
{
	struct path p = start_at(s, pc);
	s->steps = 0;
	s->depth_varies = false;
	s->rival = INT32_MIN;
	if (!interrupted)
		pass_call(s, &p, s->checks_callees && comes_back(s, pc, distance_of_call(s, pc)));
	explore(s, &p);
}

static void scan_to_return(struct scan *s, uint64_t pc, bool interrupted)
{
	scan_once(s, pc, interrupted);
	/* A function needs no frame to call one that does not care for the stack's alignment. */
	s->checks_callees = s->has_doubted && s->found.kind != VP_SCAN_RETURNS;
	if (!s->checks_callees)
		return;
	scan_once(s, pc, interrupted);
	/* A callee with a way back may never take it for these arguments. */
	if (s->found.trust == VP_TRUST_FULL)
		s->found.trust = VP_TRUST_UNLESS_REFUTED;
}

static bool is_in_endless_call(const struct scan *s, uint64_t pc)
{
	const int64_t distance = distance_of_call(s, pc);
	struct scan callee = { .arch = s->arch, .code = s->code };
	if (distance)
		scan_to_return(&callee, pc + (uint64_t)distance, true);
	return distance && callee.found.kind == VP_SCAN_NOTHING;
}

/* Lowers the trust in a frame that other ways through the code speak against. */
static void weigh_other_ways(struct scan *s, uint64_t pc, bool interrupted)
{
	const struct vp_value sp = s->found.restored[VP_UNWIND_RESTORED_SP];
	const bool goes_by_depth = have_one_base(sp, sum(s->arch->sp, 0));
	/* A rival that has no frame at its call has only run into the next function. */
	const bool has_rival = goes_by_depth && sp.offset + s->rival > pushed_by_call(s->arch);
	if (goes_by_depth && s->depth_varies)
		s->found = (struct vp_scanned_frame){ .kind = VP_SCAN_NOTHING };
	else if (s->found.trust == VP_TRUST_UNLESS_REFUTED &&
		 (has_rival || (!interrupted && is_in_endless_call(s, pc))))
		s->found.trust = VP_TRUST_IF_CONFIRMED;
}

/* Returns the nearest prologue at or before `pc`, or 0. */
static uint64_t find_prologue(struct scan *s, uint64_t pc)
{
	const uint64_t lowest =
		pc - s->code->start > MAX_FUNCTION_SIZE ? pc - MAX_FUNCTION_SIZE : s->code->start;
	uint8_t bytes[WINDOW_SIZE + sizeof(uint64_t)];
	for (uint64_t end = pc + 1; end > lowest;) {
		const size_t count =
			end - lowest < WINDOW_SIZE ? (size_t)(end - lowest) : WINDOW_SIZE;
		end -= count;
		memset(bytes, 0, sizeof(bytes));
		if (vp_code_read(s->code, end, bytes, count + sizeof(uint64_t)) < count)
			return 0;
		for (size_t i = count; i--;)
			if (s->arch->starts_prologue(vp_load64(bytes + i), end + i))
				return end + i;
	}
	return 0;
}

/* Says where a value of the function's entry is now. `base` is a register that holds an address on
 * the stack. */
static struct vp_value whereabouts(const struct path *p, unsigned reg, unsigned base)
{
	for (size_t i = 0; i < p->slot_count; i++)
		if (are_equal(p->slots[i].value, sum(reg, 0)) &&
		    have_one_base(p->slots[i].address, p->regs[base]))
			return (struct vp_value){ VP_VALUE_STORED, (uint16_t)base,
						  (int32_t)((int64_t)p->slots[i].address.offset -
							    p->regs[base].offset) };
	return are_equal(p->regs[reg], sum(reg, 0)) ? sum(reg, 0) : unknown;
}

static void scan_from_prologue(struct scan *s, uint64_t pc, bool interrupted)
{
	const struct vp_unwind_arch *arch = s->arch;
	struct path p = start_at(s, find_prologue(s, pc - !interrupted));
	s->goal = pc - !interrupted;
	s->steps = 0;
	s->checks_callees = s->compares_ways = false;
	if (!p.at || !explore(s, &p) || (interrupted && p.at != pc))
		return;
	const struct vp_value entry = sum(arch->sp, 0), sp = p.regs[arch->sp],
			      fp = p.regs[arch->fp];
	const bool has_record =
		have_one_base(fp, entry) && are_equal(load(s, &p, fp), sum(arch->fp, 0));
	const unsigned base = has_record ? arch->fp : arch->sp;
	if (!have_one_base(p.regs[base], entry))
		return;
	const int64_t to_entry = -(int64_t)p.regs[base].offset;
	s->found = (struct vp_scanned_frame){ .kind = VP_SCAN_PROVEN };
	/* The prologue may be that of the function before, which only a record gives away. */
	if (is_beyond_call(&p))
		s->found.trust = has_record ? VP_TRUST_UNLESS_REFUTED : VP_TRUST_IF_CONFIRMED;
	if (has_record && have_one_base(fp, sp))
		s->found.record_at = (uint32_t)fp.offset - (uint32_t)sp.offset;
	for (size_t i = 0; i < arch->restored_count; i++)
		s->found.restored[i] = arch->restored[i] == arch->sp
					       ? sum(base, to_entry + pushed_by_call(arch))
					       : whereabouts(&p, arch->restored[i], base);
	if (pushed_by_call(arch))
		s->found.restored[0] =
			(struct vp_value){ VP_VALUE_STORED, (uint16_t)base, (int32_t)to_entry };
}

struct vp_scanned_frame vp_scan_frame(const struct vp_unwind_arch *arch, const struct vp_code *code,
				      uint64_t pc, bool interrupted)
{
	/* Only a file's calls can settle a doubt. */
	struct scan s = { .arch = arch, .code = code, .compares_ways = code->image.left };
	scan_to_return(&s, pc, interrupted);
	if (s.compares_ways)
		weigh_other_ways(&s, pc, interrupted);
	if (s.found.kind == VP_SCAN_NOTHING || s.found.kind == VP_SCAN_JUMPS)
		scan_from_prologue(&s, pc, interrupted);
	return s.found;
}

bool vp_scan_refutes(const struct vp_unwind_arch *arch, const struct vp_code *code, uint64_t entry,
		     uint64_t pc, bool interrupted, const struct vp_scanned_frame *frame)
{
	struct scan s = { .arch = arch, .code = code, .goal = pc - !interrupted };
	struct path p = start_at(&s, entry);
	const bool needs_proof = frame->trust == VP_TRUST_IF_CONFIRMED;
	if (!explore(&s, &p))
		return needs_proof || !s.has_missed;
	const struct vp_value slot = frame->restored[0], base = value_of(&p, slot.reg);
	if (base.kind != VP_VALUE_SUM)
		return needs_proof;
	return !are_equal(slot.kind == VP_VALUE_STORED ? load(&s, &p, plus(base, slot.offset))
						       : base,
			  pushed_by_call(arch) ? (struct vp_value){ VP_VALUE_STORED, arch->sp, 0 }
					       : sum(arch->link, 0));
}

bool vp_scan_is_in_last_frame(const struct vp_unwind_arch *arch, const struct vp_code *code,
			      uint64_t entry, uint64_t goal)
{
	struct scan s = { .arch = arch, .code = code, .goal = goal };
	struct path p = start_at(&s, entry);
	return goal && explore(&s, &p) &&
	       vp_scan_frame(arch, code, p.at, true).kind != VP_SCAN_RETURNS;
}

uint64_t vp_scan_find_call(const struct vp_unwind_arch *arch, const struct vp_code *code,
			   uint64_t entry, uint64_t callee)
{
	struct scan s = { .arch = arch, .code = code, .callee = callee };
	struct path p = start_at(&s, entry);
	return callee && explore(&s, &p) ? p.at : 0;
}

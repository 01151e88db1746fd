#include "guest-agent/unwind/scan.h"

#include <unistd.h>

#define BUFFER_SIZE 1024
#define MAX_STEPS 8192 /* instructions for one question */
#define MAX_WAITING 256
#define SEEN_SLOTS 4096
#define MAX_NESTING 2 /* of callees that are scanned to see whether they come back */
#define MAX_FUNCTION_SIZE (16U << 10)

struct scan {
	const struct vp_unwind_arch *arch;
	const struct vp_code *code;
	uint64_t goal, callee; /* if one is not 0, it is sought in place of a return */
	unsigned steps, nesting;
	bool checks_callees;
	bool has_overrun;   /* some way seems to have run past a call into the next function */
	bool has_missed;    /* some way was not followed to its end */
	bool compares_ways; /* it goes on after a return, to see whether the other ways agree */
	bool depth_varies;  /* two ways meet at different depths, and no call is to blame */
	/* If a call may be to blame, the later way implies another frame. This is the most by which
	 * such a frame, at that call, is larger than the found one. */
	int64_t rival;
	struct vp_scanned_frame found;
	uint64_t buffer_at;
	size_t buffer_len;
	uint8_t buffer[BUFFER_SIZE];
};

/* A queue with two ends, and the jumps and calls that some path has passed. */
struct scan_queue {
	struct vp_path waiting[MAX_WAITING];
	size_t first, count, seen_count;
	bool is_full;
	uint32_t seen[SEEN_SLOTS];
	struct vp_value seen_sp[SEEN_SLOTS];
};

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
	if (at < s->buffer_at || at - s->buffer_at + VP_INSTRUCTION_MAX_SIZE > s->buffer_len) {
		s->buffer_at = at;
		s->buffer_len = vp_code_read(s->code, at, s->buffer, sizeof(s->buffer));
	}
	const size_t skipped = (size_t)(at - s->buffer_at);
	return vp_cursor_over(s->buffer + skipped, s->buffer_len - skipped);
}

/* `sp` is where the path has the stack pointer, and `earlier` where another has had it. */
static void compare_ways(struct scan *s, const struct vp_path *p, struct vp_value sp,
			 struct vp_value earlier)
{
	if (sp.kind != VP_VALUE_SUM || !vp_value_same_base(sp, earlier) ||
	    sp.offset == earlier.offset)
		return;
	const int64_t rival = (int64_t)sp.offset - earlier.offset - p->call_sp.offset;
	s->depth_varies |= !vp_path_is_beyond_call(p);
	if (vp_value_same_base(sp, p->call_sp) && rival > s->rival)
		s->rival = rival;
}

/* Returns the number of bytes that a call adds to the stack. */
static int32_t pushed_by_call(const struct vp_unwind_arch *arch)
{
	return vp_unwind_pushes_return_address(arch) ? arch->word_size : 0;
}

/* Takes the path's registers for the caller's, unless the path has run into another function, or a
 * better proof is known. `sp` is the caller's. */
static void conclude(struct scan *s, const struct vp_path *p, enum vp_scan_kind kind,
		     struct vp_value return_address, struct vp_value sp)
{
	const struct vp_unwind_arch *arch = s->arch;
	if (s->goal || s->callee ||
	    (return_address.kind != VP_VALUE_STORED &&
	     (return_address.kind != VP_VALUE_SUM || return_address.offset)))
		return;
	if (vp_value_same_base(sp, p->call_sp) &&
	    (int64_t)sp.offset - pushed_by_call(arch) <= p->call_sp.offset) {
		s->has_overrun = true;
		return;
	}
	if (kind == VP_SCAN_RETURNS && s->found.kind == kind)
		compare_ways(s, p, sp, s->found.restored[VP_UNWIND_RESTORED_SP]);
	if (s->found.kind && s->found.kind <= kind)
		return;
	s->found.kind = (uint16_t)kind;
	s->found.trust = vp_path_is_beyond_call(p) ? VP_TRUST_UNLESS_REFUTED : VP_TRUST_FULL;
	for (size_t i = 0; i < arch->restored_count; i++)
		s->found.restored[i] = !i			       ? return_address
				       : arch->restored[i] == arch->sp ? sp
								       : p->regs[arch->restored[i]];
}

/* The stack is as it was at the function's entry, `above` bytes over the stack pointer. */
static void conclude_at_entry(struct scan *s, const struct vp_path *p, enum vp_scan_kind kind,
			      int32_t above)
{
	const struct vp_value sp = vp_value_plus(p->regs[s->arch->sp], above);
	const int32_t pushed = pushed_by_call(s->arch);
	conclude(s, p, kind, pushed ? vp_path_load(s->arch, p, sp) : p->regs[s->arch->link],
		 vp_value_plus(sp, pushed));
}

/* Returns true if an x86 instruction points the frame pointer at its old value, which was just
 * pushed. */
static bool makes_record(const struct scan *s, const struct vp_path *p,
			 const struct vp_instruction *in)
{
	const struct vp_unwind_arch *arch = s->arch;
	const struct vp_move *m = in->moves;
	return pushed_by_call(arch) && in->move_count == 1 && m->kind == VP_MOVE_ADD &&
	       m->reg == arch->fp && m->base == arch->sp && !m->offset &&
	       vp_value_equal(vp_path_load(s->arch, p, p->regs[arch->sp]), p->regs[arch->fp]);
}

/* A jump to an address from elsewhere may also stay in the function. */
static void end_in_jump(struct scan *s, const struct vp_path *p, enum vp_scan_kind kind,
			enum vp_scan_trust trust)
{
	const uint16_t before = s->found.kind;
	conclude_at_entry(s, p, kind, 0);
	if (s->found.kind != before)
		s->found.trust = (uint8_t)trust;
}

static void end_in_tail_call(struct scan *s, const struct vp_path *p)
{
	const bool has_freed_frame = p->has_popped || p->regs[s->arch->sp].offset > 0;
	s->has_missed = true;
	end_in_jump(s, p, VP_SCAN_PROVEN,
		    has_freed_frame ? VP_TRUST_UNLESS_REFUTED : VP_TRUST_IF_CONFIRMED);
}

/* An interpreter returns by a jump to an address that it has popped, with the stack in any state.
 */
static void end_in_computed_jump(struct scan *s, const struct vp_path *p, struct vp_value target)
{
	s->has_missed = true;
	if (target.kind != VP_VALUE_STORED ||
	    (target.reg != s->arch->sp && target.reg != s->arch->fp))
		end_in_jump(s, p, p->has_popped ? VP_SCAN_PROVEN : VP_SCAN_JUMPS,
			    VP_TRUST_IF_CONFIRMED);
}

static bool is_first_visit(struct scan *s, struct scan_queue *queue, const struct vp_path *p)
{
	const struct vp_value sp = p->regs[s->arch->sp];
	const uint32_t key = (uint32_t)p->at + 1;
	size_t i = (size_t)(p->at * 0x9e3779b97f4a7c15 >> 32) % SEEN_SLOTS;
	while (queue->seen[i] && queue->seen[i] != key)
		i = (i + 1) % SEEN_SLOTS;
	if (queue->seen[i]) {
		compare_ways(s, p, sp, queue->seen_sp[i]);
		return false;
	}
	queue->seen[i] = key;
	queue->seen_sp[i] = sp;
	return ++queue->seen_count < SEEN_SLOTS / 2;
}

static void put_off(struct scan_queue *queue, const struct vp_path *p, uint64_t at, bool goes_first)
{
	queue->is_full |= queue->count == MAX_WAITING;
	if (queue->count == MAX_WAITING)
		return;
	if (goes_first)
		queue->first = (queue->first + MAX_WAITING - 1) % MAX_WAITING;
	struct vp_path *copy =
		&queue->waiting[(queue->first + (goes_first ? 0 : queue->count)) % MAX_WAITING];
	*copy = *p;
	copy->at = at;
	queue->count++;
}

static bool explore(struct scan *s, struct vp_path *p);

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
	struct vp_path p = vp_path_at(s->arch, call_end + (uint64_t)distance);
	const bool returns = explore(&callee, &p) && callee.found.trust == VP_TRUST_FULL;
	s->steps = callee.steps;
	return returns;
}

/* Runs a path until it ends or calls. Returns true if it has found the scan's goal. */
/* NOLINTNEXTLINE(misc-no-recursion) */
static bool follow(struct scan *s, struct scan_queue *queue, struct vp_path *p)
{
	while (s->steps++ < MAX_STEPS) {
		const struct vp_instruction in = s->arch->decode(code_at(s, p->at));
		if (s->goal && (s->goal == p->at || s->goal - p->at < in.size))
			return true;
		if (in.flow != VP_FLOW_NEXT && !is_first_visit(s, queue, p))
			return false;
		if (makes_record(s, p, &in))
			conclude_at_entry(s, p, VP_SCAN_PROVEN, s->arch->word_size);
		vp_path_run(s->arch, p, &in);
		p->at += in.size;
		const uint64_t target = p->at + (uint64_t)in.distance;
		switch (in.flow) {
		case VP_FLOW_NEXT:
			break;
		case VP_FLOW_BRANCH:
			put_off(queue, p, target, true);
			break;
		case VP_FLOW_JUMP:
			if (target < s->code->start || target >= s->code->end)
				end_in_computed_jump(s, p, VP_UNKNOWN_VALUE);
			p->at = target;
			break;
		case VP_FLOW_CALL:
			if (in.distance && target == s->callee)
				return true;
			vp_path_pass_call(s->arch, p, comes_back(s, p->at, in.distance));
			put_off(queue, p, p->at, false);
			return false;
		case VP_FLOW_RETURN:
			conclude(s, p, VP_SCAN_RETURNS, p->regs[in.through], p->regs[s->arch->sp]);
			return s->found.kind == VP_SCAN_RETURNS && !s->compares_ways;
		case VP_FLOW_TAIL_CALL:
			end_in_tail_call(s, p);
			return false;
		case VP_FLOW_COMPUTED:
			end_in_computed_jump(s, p, vp_path_register(p, in.through));
			return false;
		case VP_FLOW_STOP:
			return false;
		}
	}
	return false;
}

/* Returns true if some path has found the scan's goal, and leaves that path in `p`. */
/* NOLINTNEXTLINE(misc-no-recursion) */
static bool explore(struct scan *s, struct vp_path *p)
{
	struct scan_queue queue;
	queue.first = queue.count = queue.seen_count = 0;
	queue.is_full = false;
	memset(queue.seen, 0, sizeof(queue.seen));
	while (!follow(s, &queue, p)) {
		const bool is_spent = s->steps >= MAX_STEPS || queue.seen_count >= SEEN_SLOTS / 2;
		s->has_missed |= is_spent || queue.is_full;
		if (is_spent || !queue.count)
			return false;
		*p = queue.waiting[queue.first];
		queue.first = (queue.first + 1) % MAX_WAITING;
		queue.count--;
		/* A return that was found without passing a call is certain, so the paths beyond
		 * calls cannot refute it. */
		if (vp_path_is_beyond_call(p) && s->found.kind == VP_SCAN_RETURNS &&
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
	struct vp_path p = vp_path_at(s->arch, pc);
	s->steps = 0;
	s->depth_varies = false;
	s->rival = INT32_MIN;
	if (!interrupted)
		vp_path_pass_call(s->arch, &p,
				  s->checks_callees && comes_back(s, pc, distance_of_call(s, pc)));
	explore(s, &p);
}

static void scan_to_return(struct scan *s, uint64_t pc, bool interrupted)
{
	scan_once(s, pc, interrupted);
	/* A function needs no frame to call one that does not care for the stack's alignment. */
	s->checks_callees = s->has_overrun && s->found.kind != VP_SCAN_RETURNS;
	if (!s->checks_callees)
		return;
	scan_once(s, pc, interrupted);
	/* A callee that can return may still never do so for these arguments. */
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
	const bool goes_by_depth = vp_value_same_base(sp, vp_value_sum(s->arch->sp, 0));
	/* If the rival path has no frame at its call, it has only run into the next function, and
	 * proves nothing. */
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
	uint8_t bytes[BUFFER_SIZE + sizeof(uint64_t)];
	for (uint64_t end = pc + 1; end > lowest;) {
		const size_t count =
			end - lowest < BUFFER_SIZE ? (size_t)(end - lowest) : BUFFER_SIZE;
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

static void scan_from_prologue(struct scan *s, uint64_t pc, bool interrupted)
{
	const struct vp_unwind_arch *arch = s->arch;
	struct vp_path p = vp_path_at(s->arch, find_prologue(s, pc - !interrupted));
	s->goal = pc - !interrupted;
	s->steps = 0;
	s->checks_callees = s->compares_ways = false;
	if (!p.at || !explore(s, &p) || (interrupted && p.at != pc))
		return;
	const struct vp_value entry = vp_value_sum(arch->sp, 0), sp = p.regs[arch->sp],
			      fp = p.regs[arch->fp];
	const bool has_record =
		vp_value_same_base(fp, entry) &&
		vp_value_equal(vp_path_load(s->arch, &p, fp), vp_value_sum(arch->fp, 0));
	const unsigned base = has_record ? arch->fp : arch->sp;
	if (!vp_value_same_base(p.regs[base], entry))
		return;
	const int64_t to_entry = -(int64_t)p.regs[base].offset;
	s->found = (struct vp_scanned_frame){ .kind = VP_SCAN_PROVEN };
	/* The prologue may belong to the previous function. Only a frame record can reveal that. */
	if (vp_path_is_beyond_call(&p))
		s->found.trust = has_record ? VP_TRUST_UNLESS_REFUTED : VP_TRUST_IF_CONFIRMED;
	if (has_record && vp_value_same_base(fp, sp))
		s->found.record_at = (uint32_t)fp.offset - (uint32_t)sp.offset;
	for (size_t i = 0; i < arch->restored_count; i++)
		s->found.restored[i] = arch->restored[i] == arch->sp
					       ? vp_value_sum(base, to_entry + pushed_by_call(arch))
					       : vp_path_find_saved(&p, arch->restored[i], base);
	if (pushed_by_call(arch))
		s->found.restored[0] =
			(struct vp_value){ VP_VALUE_STORED, (uint16_t)base, (int32_t)to_entry };
}

struct vp_scanned_frame vp_scan_frame(const struct vp_unwind_arch *arch, const struct vp_code *code,
				      uint64_t pc, bool interrupted)
{
	/* Ways are compared only in a file, since only a file's calls can confirm a frame. */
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
	struct vp_path p = vp_path_at(arch, entry);
	const bool needs_proof = frame->trust == VP_TRUST_IF_CONFIRMED;
	if (!explore(&s, &p))
		return needs_proof || !s.has_missed;
	const struct vp_value slot = frame->restored[0], base = vp_path_register(&p, slot.reg);
	if (base.kind != VP_VALUE_SUM)
		return needs_proof;
	return !vp_value_equal(slot.kind == VP_VALUE_STORED
				       ? vp_path_load(arch, &p, vp_value_plus(base, slot.offset))
				       : base,
			       pushed_by_call(arch)
				       ? (struct vp_value){ VP_VALUE_STORED, arch->sp, 0 }
				       : vp_value_sum(arch->link, 0));
}

bool vp_scan_is_in_last_frame(const struct vp_unwind_arch *arch, const struct vp_code *code,
			      uint64_t entry, uint64_t goal)
{
	struct scan s = { .arch = arch, .code = code, .goal = goal };
	struct vp_path p = vp_path_at(arch, entry);
	return goal && explore(&s, &p) &&
	       vp_scan_frame(arch, code, p.at, true).kind != VP_SCAN_RETURNS;
}

uint64_t vp_scan_find_call(const struct vp_unwind_arch *arch, const struct vp_code *code,
			   uint64_t entry, uint64_t callee)
{
	struct scan s = { .arch = arch, .code = code, .callee = callee };
	struct vp_path p = vp_path_at(arch, entry);
	return callee && explore(&s, &p) ? p.at : 0;
}

#include "host/inject/rewrite.h"

static void put_range(struct vp_buffer *out, const struct vp_record *record, size_t from,
		      size_t until)
{
	vp_buffer_put(out, record->data + from, until - from);
}

static int write_record(struct vp_rewriter *w, const struct vp_record *record, uint16_t misc,
			struct vp_error *err)
{
	if (w->record.len > VP_RECORD_MAX)
		return vp_reader_damaged(w->reader, record, err);
	vp_store(w->record.data, vp_record_header(record->type, misc, w->record.len), 8);
	vp_writer_put_records(w->writer, w->record.data, w->record.len);
	return 0;
}

static struct vp_buffer *begin_sample(struct vp_rewriter *w, uint64_t id)
{
	w->record.len = 0;
	vp_buffer_zeros(&w->record, VP_RECORD_HEADER_SIZE);
	if (w->header->adds_identifier)
		vp_buffer_le64(&w->record, id);
	return &w->record;
}

/* Without its leaf a sample is missing from call graphs. perf discards a chain with a guest marker,
 * and resolves the ordinary ones in the sample's machine. */
static void put_leaf(struct vp_buffer *out, const struct vp_evsel *evsel,
		     const struct vp_record *sample, bool in_kernel)
{
	const uint64_t chain[] = { 2, in_kernel ? PERF_CONTEXT_KERNEL : PERF_CONTEXT_USER,
				   evsel->at.ip ? vp_load64(sample->data + evsel->at.ip) : 0 };
	vp_buffer_put(out, chain, sizeof(chain));
}

/* The host could unwind only the VMM, whose stack perf would show as the guest's callers. */
static void put_without_vmm(struct vp_buffer *out, uint64_t type, const struct vp_evsel *evsel,
			    const struct vp_record *sample, const struct vp_sample_parts *parts,
			    bool in_kernel)
{
	put_range(out, sample, VP_RECORD_HEADER_SIZE, parts->chain);
	if (type & PERF_SAMPLE_CALLCHAIN)
		put_leaf(out, evsel, sample, in_kernel);
	put_range(out, sample, parts->raw, parts->user_regs);
	if (type & PERF_SAMPLE_REGS_USER)
		vp_buffer_le64(out, PERF_SAMPLE_REGS_ABI_NONE);
	if (type & PERF_SAMPLE_STACK_USER)
		vp_buffer_le64(out, 0);
	put_range(out, sample, parts->user_end, sample->size);
}

int vp_rewrite_guest_sample(struct vp_rewriter *w, const struct vp_evsel *evsel,
			    const struct vp_record *sample, const struct vp_attribution *p,
			    struct vp_error *err)
{
	uint64_t type = vp_header_output_type(w->header, evsel);
	uint16_t misc = vp_attributed_misc(sample, p);
	size_t shift = w->header->adds_identifier ? 8 : 0;
	if (!(type & VP_OF_THE_VMM) && sample->size + shift <= VP_RECORD_MAX) {
		uint8_t *out = vp_writer_claim(w->writer, sample->size + shift);
		memcpy(out + shift, sample->data, sample->size);
		vp_sample_patch(out + shift, &evsel->at, p);
		vp_store(out + shift, p->id, 8);
		vp_store(out, vp_record_header(PERF_RECORD_SAMPLE, misc, sample->size + shift), 8);
		return 0;
	}
	struct vp_sample_parts parts;
	if (!vp_sample_split(evsel, sample, &parts))
		return vp_reader_damaged(w->reader, sample, err);
	struct vp_buffer *out = begin_sample(w, p->id);
	put_without_vmm(out, type, evsel, sample, &parts, p->in_kernel);
	vp_sample_patch(out->data + shift, &evsel->at, p);
	return write_record(w, sample, misc, err);
}

/* The kernel cuts a DWARF stack to what fits a record, so the stack's outermost word makes room for
 * the id. */
static bool put_with_shorter_stack(struct vp_buffer *out, const struct vp_evsel *evsel,
				   const struct vp_record *sample)
{
	struct vp_sample_parts parts;
	if (!vp_sample_split(evsel, sample, &parts) || parts.user_end - parts.user_stack < 32)
		return false;
	uint64_t size = vp_load64(sample->data + parts.user_stack) - 8;
	put_range(out, sample, VP_RECORD_HEADER_SIZE, parts.user_stack);
	vp_buffer_le64(out, size);
	put_range(out, sample, parts.user_stack + 8, parts.user_end - 16);
	vp_buffer_le64(out, MIN(size, vp_load64(sample->data + parts.user_end - 8)));
	put_range(out, sample, parts.user_end, sample->size);
	return true;
}

static bool put_with_leaf(struct vp_buffer *out, const struct vp_evsel *evsel,
			  const struct vp_record *sample)
{
	struct vp_sample_parts parts;
	if (!vp_sample_split(evsel, sample, &parts))
		return false;
	unsigned cpumode = vp_record_cpumode(sample);
	put_range(out, sample, VP_RECORD_HEADER_SIZE, parts.chain);
	put_leaf(out, evsel, sample,
		 cpumode != PERF_RECORD_MISC_USER && cpumode != PERF_RECORD_MISC_GUEST_USER);
	put_range(out, sample, parts.chain, sample->size);
	return true;
}

int vp_rewrite_with_added_fields(struct vp_rewriter *w, const struct vp_evsel *evsel,
				 const struct vp_record *record, struct vp_error *err)
{
	uint64_t id = evsel->ids->len ? g_array_index(evsel->ids, uint64_t, 0) : 0;
	struct vp_buffer *out = begin_sample(w, id);
	if (record->type != PERF_RECORD_SAMPLE) {
		out->len = 0;
		put_range(out, record, 0, record->size);
		vp_buffer_le64(out, id);
	} else if (w->header->adds_call_chain &&
		   !(evsel->attr.sample_type & PERF_SAMPLE_CALLCHAIN)) {
		if (!put_with_leaf(out, evsel, record))
			return vp_reader_damaged(w->reader, record, err);
	} else if (record->size + 8 <= VP_RECORD_MAX ||
		   !put_with_shorter_stack(out, evsel, record)) {
		put_range(out, record, VP_RECORD_HEADER_SIZE, record->size);
	}
	return write_record(w, record, record->misc, err);
}

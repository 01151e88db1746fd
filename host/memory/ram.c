#include "host/memory/ram.h"

#define MAX_PIECES 128
#define CACHED_TABLES 127
#define ENTRIES_PER_READ 1024 /* of cached ones, for the limit */
/* This limit counts pages and reads. A large distribution kernel with its modules takes a twentieth
 * of it. */
#define PASS_LIMIT (1U << 19)
/* Linux takes added memory in sections of this size, and VMMs put their holes at such addresses. */
#define SECTION (128 * VP_MIB)
#define NOWHERE UINT64_MAX

/* A block, as far as it lies on one side of the hole. */
struct ram_piece {
	struct vp_ram_block block;
	uint64_t base; /* the guest address that the block's first byte would have */
	struct vp_span range;
};

struct map {
	struct ram_piece pieces[MAX_PIECES];
	size_t count;
};

struct vp_ram {
	vp_ram_reader read;
	void *context;
	vp_ram_progress progress; /* may be NULL */
	void *progress_context;
	bool is_cancelled;
	GArray *mappings; /* the blocks as they were given */
	GArray *blocks;	  /* the same, with the one that has the origin cut into parts */
	struct vp_ram_origin origin;
	uint64_t hole_end;
	struct map map;

	uint64_t work, entry_reads, swapped_reads;
	uint64_t missed; /* the first address outside the map that this run has read */
	uint64_t table_tags[CACHED_TABLES];
	uint64_t tables[CACHED_TABLES][VP_PAGE / sizeof(uint64_t)];
};

struct vp_ram *vp_ram_new(vp_ram_reader read, void *context)
{
	struct vp_ram *ram = g_new0(struct vp_ram, 1);
	ram->read = read;
	ram->context = context;
	ram->mappings = g_array_new(FALSE, FALSE, sizeof(struct vp_ram_block));
	ram->blocks = g_array_new(FALSE, FALSE, sizeof(struct vp_ram_block));
	return ram;
}

void vp_ram_free(struct vp_ram *ram)
{
	if (!ram)
		return;
	g_array_unref(ram->mappings);
	g_array_unref(ram->blocks);
	g_free(ram);
}

void vp_ram_set_progress(struct vp_ram *ram, vp_ram_progress progress, void *context)
{
	ram->progress = progress;
	ram->progress_context = context;
}

static struct vp_ram_block block_at(const struct vp_ram *ram, size_t index)
{
	return g_array_index(ram->blocks, struct vp_ram_block, index);
}

static bool is_same_block(struct vp_ram_block a, struct vp_ram_block b)
{
	return a.address == b.address && a.size == b.size;
}

static bool has_block(const struct vp_ram *ram, struct vp_ram_block block)
{
	for (size_t i = 0; i < ram->blocks->len; i++)
		if (is_same_block(block_at(ram, i), block))
			return true;
	return false;
}

/* Makes a block of what lies from `address` up to the end of `*rest`, and takes it off that. */
static void cut_off(struct vp_ram *ram, struct vp_ram_block *rest, uint64_t address,
		    bool may_be_merged)
{
	const uint64_t below = address - rest->address;
	if (below >= rest->size)
		return;
	g_array_append_vals(ram->blocks,
			    &((struct vp_ram_block){ address, rest->size - below, may_be_merged }),
			    1);
	rest->size = below;
}

/* Only what lies below an origin is known to be in falling order. */
static void cut_blocks(struct vp_ram *ram)
{
	g_array_set_size(ram->blocks, 0);
	for (size_t i = 0; i < ram->mappings->len; i++) {
		struct vp_ram_block rest = vp_ram_block(ram, i);
		const bool has_origin = ram->origin.address - rest.address < rest.size;
		cut_off(ram, &rest, ram->origin.address, false);
		cut_off(ram, &rest, ram->origin.cut, true);
		cut_off(ram, &rest, rest.address, has_origin);
	}
}

void vp_ram_set_blocks(struct vp_ram *ram, const GArray *blocks)
{
	g_array_set_size(ram->mappings, 0);
	g_array_append_vals(ram->mappings, blocks->data, blocks->len);
	cut_blocks(ram);
	size_t kept = 0;
	for (size_t i = 0; i < ram->map.count; i++)
		if (has_block(ram, ram->map.pieces[i].block))
			ram->map.pieces[kept++] = ram->map.pieces[i];
	ram->map.count = kept;
}

size_t vp_ram_block_count(const struct vp_ram *ram)
{
	return ram->mappings->len;
}

struct vp_ram_block vp_ram_block(const struct vp_ram *ram, size_t block)
{
	return g_array_index(ram->mappings, struct vp_ram_block, block);
}

static void forget_tables(struct vp_ram *ram)
{
	memset(ram->table_tags, 0, sizeof(ram->table_tags));
}

/* Returns the part of a block at `base` that is on the same side of the hole as `address`. */
static struct ram_piece piece_for(const struct vp_ram *ram, struct vp_ram_block block,
				  uint64_t base, uint64_t address)
{
	/* The base of a merged block can be negative. */
	struct ram_piece piece = { block, base, { base <= address ? base : 0, base + block.size } };
	vp_span_divide(&piece.range, (struct vp_span){ 0, ram->hole_end }, address);
	return piece;
}

struct vp_span vp_ram_begin_with(struct vp_ram *ram, struct vp_ram_origin origin, uint64_t hole_end)
{
	struct vp_span placed = { origin.start, origin.start };
	ram->origin = origin;
	ram->hole_end = hole_end;
	ram->map.count = 0;
	cut_blocks(ram);
	for (size_t i = 0; i < ram->blocks->len; i++) {
		const struct vp_ram_block block = block_at(ram, i);
		const bool is_first = block.address == origin.address;
		if (!is_first && !(origin.rest_start && block.may_be_merged))
			continue;
		const uint64_t start = is_first ? origin.start : origin.rest_start;
		ram->map.pieces[ram->map.count++] = piece_for(ram, block, start, start);
		placed.until = MAX(placed.until, start + block.size);
	}
	return placed;
}

void vp_ram_begin_pass(struct vp_ram *ram)
{
	ram->work = ram->swapped_reads = 0;
	ram->is_cancelled = false;
	forget_tables(ram);
}

int vp_ram_check_pass(const struct vp_ram *ram, struct vp_error *err)
{
	if (ram->is_cancelled)
		return vp_error_set(err, ECANCELED, "the search through its RAM was not finished");
	if (ram->work > PASS_LIMIT)
		return vp_error_set(err, E2BIG, "it is past the limit of %u reads of its RAM",
				    PASS_LIMIT);
	if (!ram->swapped_reads)
		return 0;
	return vp_error_set(err, EAGAIN,
			    "the host has swapped out part of its RAM or has yet to load it, and "
			    "no page is brought back");
}

static const struct ram_piece *piece_at(const struct vp_ram *ram, uint64_t address)
{
	for (size_t i = 0; i < ram->map.count; i++)
		if (vp_span_has(ram->map.pieces[i].range, address))
			return &ram->map.pieces[i];
	return NULL;
}

bool vp_ram_scan(struct vp_ram *ram, uint64_t address, void *out, size_t len)
{
	for (uint8_t *to = out; len;) {
		const struct ram_piece *piece = piece_at(ram, address);
		if (!piece && ram->missed == NOWHERE)
			ram->missed = address;
		if (!piece || ram->work > PASS_LIMIT)
			return false;
		size_t part = MIN(len, piece->range.until - address);
		int r = ram->read(ram->context, piece->block.address + (address - piece->base), to,
				  part);
		ram->swapped_reads += r == -EAGAIN;
		if (r < 0)
			return false;
		to += part;
		address += part;
		len -= part;
	}
	return true;
}

bool vp_ram_scan_goes_on(struct vp_ram *ram, uint64_t done, uint64_t total)
{
	if (!ram->is_cancelled && ram->progress)
		ram->is_cancelled = !ram->progress(ram->progress_context, done, total);
	return !ram->is_cancelled;
}

bool vp_ram_read(struct vp_ram *ram, uint64_t address, void *out, size_t len)
{
	ram->work += 1 + len / VP_PAGE;
	return vp_ram_scan(ram, address, out, len);
}

bool vp_ram_read_entry(struct vp_ram *ram, uint64_t address, uint64_t *entry)
{
	const uint64_t page = address & -VP_PAGE;
	const struct ram_piece *piece = piece_at(ram, page);
	/* A page table is cached by its address in the VMM, so it stays valid while other maps are
	 * tried. */
	const uint64_t tag = piece ? piece->block.address + (page - piece->base) : NOWHERE;
	const size_t slot = (tag / VP_PAGE) % CACHED_TABLES;
	ram->work += ++ram->entry_reads % ENTRIES_PER_READ == 0;
	if (ram->table_tags[slot] != tag || ram->work > PASS_LIMIT) {
		ram->table_tags[slot] = 0;
		if (!vp_ram_read(ram, page, ram->tables[slot], VP_PAGE))
			return false;
		ram->table_tags[slot] = tag;
	}
	*entry = ram->tables[slot][address % VP_PAGE / sizeof(*entry)];
	return true;
}

/* Nodes lie end to end, so every block starts at a multiple of what divides all their sizes. */
static uint64_t granule(const struct vp_ram *ram)
{
	uint64_t sizes = SECTION;
	for (size_t i = 0; i < ram->blocks->len && ram->blocks->len > 1; i++)
		if (block_at(ram, i).size % VP_MIB == 0)
			sizes |= block_at(ram, i).size;
	return sizes & -sizes;
}

/* A block can be in the map twice only if it is merged, or goes on above the hole. */
static bool fits(const struct vp_ram *ram, const struct ram_piece *piece)
{
	for (size_t i = 0; i < ram->map.count; i++) {
		const struct ram_piece *other = &ram->map.pieces[i];
		bool is_above = piece->range.from >= ram->hole_end;
		if (piece->range.from < other->range.until &&
		    other->range.from < piece->range.until)
			return false;
		if (is_same_block(piece->block, other->block) && !piece->block.may_be_merged &&
		    (is_above == (other->range.from >= ram->hole_end) ||
		     is_above != (piece->base > other->base)))
			return false;
	}
	return ram->map.count < MAX_PIECES;
}

struct proof {
	bool (*decode)(void *context);
	void *context;
	unsigned successes;
	struct map map; /* of the last success */
};

static bool is_decided(const struct vp_ram *ram, const struct proof *proof)
{
	return proof->successes > 1 || ram->work > PASS_LIMIT;
}

/* NOLINTNEXTLINE(misc-no-recursion): each level adds a piece, up to MAX_PIECES */
static void search(struct vp_ram *ram, struct proof *proof)
{
	ram->missed = NOWHERE;
	if (proof->decode(proof->context)) {
		proof->successes++;
		proof->map = ram->map;
		return;
	}
	const uint64_t address = ram->missed, step = granule(ram);
	for (size_t i = 0; i < ram->blocks->len && address != NOWHERE; i++) {
		struct vp_ram_block block = block_at(ram, i);
		const uint64_t end = block.may_be_merged ? block.size : MIN(block.size, address);
		for (uint64_t offset = address % step; offset < end && !is_decided(ram, proof);
		     offset += step) {
			struct ram_piece piece = piece_for(ram, block, address - offset, address);
			ram->work++;
			if (!fits(ram, &piece))
				continue;
			ram->map.pieces[ram->map.count++] = piece;
			search(ram, proof);
			ram->map.count--;
		}
	}
}

int vp_ram_prove(struct vp_ram *ram, bool (*decode)(void *context), void *context,
		 struct vp_error *err)
{
	struct proof proof = { .decode = decode, .context = context };
	uint64_t swapped_before = ram->swapped_reads;
	forget_tables(ram);
	search(ram, &proof);
	if (proof.successes && proof.map.count == ram->map.count)
		return 0;
	if (proof.successes > 1)
		return vp_error_set(err, ENOTUNIQ,
				    "its RAM fits more than one map, so none can be proved");
	if (ram->work > PASS_LIMIT || ram->swapped_reads != swapped_before)
		return vp_ram_check_pass(ram, err);
	if (proof.successes) {
		ram->map = proof.map;
		forget_tables(ram);
		if (decode(context))
			return 0;
	}
	return vp_error_set(err, EBADMSG, "no map of its RAM makes sense of it");
}

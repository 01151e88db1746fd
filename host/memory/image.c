#include "host/memory/image.h"

/* Smaller blocks are flash and video memory. */
#define NODE_SIZE (128 * VP_MIB)

static bool is_same_origin(struct vp_ram_origin a, struct vp_ram_origin b)
{
	return a.address == b.address && a.start == b.start;
}

/* The real anchor is always present, so a second one is forged or stale, and there is no way to
 * know which is real. */
static int take_anchor(struct vp_image *image, struct vp_ram_origin origin, struct vp_anchor anchor,
		       struct vp_error *err)
{
	if (anchor.is_unreadable)
		return vp_error_set(err, ENOTUNIQ,
				    "its kernel has pages of 16 or 64 KiB, or five levels of page "
				    "tables, and cannot be read; use an agent");
	if (image->anchor.root &&
	    (!is_same_origin(origin, image->origin) ||
	     anchor.image_table != image->anchor.image_table ||
	     anchor.start != image->anchor.start ||
	     (image->space.arch->kernel_is_anywhere && anchor.root != image->anchor.root)))
		return vp_error_set(err, ENOTUNIQ,
				    "its RAM shows two kernels, and one is forged or left "
				    "from an earlier boot");
	image->anchor = anchor;
	image->origin = origin;
	return 0;
}

/* Sets `*runs_other` if RAM seems to begin there, but with no Linux in it. */
static int try_origin(struct vp_image *image, struct vp_ram_origin origin, bool *runs_other,
		      struct vp_error *err)
{
	struct vp_ram *ram = image->space.ram;
	const struct vp_memory_arch *arch = image->space.arch;
	g_autoptr(GArray) anchors = g_array_new(FALSE, FALSE, sizeof(struct vp_anchor));
	arch->find_anchors(ram, vp_ram_begin_with(ram, origin, arch->hole_end), anchors);
	for (guint i = 0; i < anchors->len; i++)
		VP_TRY(take_anchor(image, origin, g_array_index(anchors, struct vp_anchor, i),
				   err));
	*runs_other |= !anchors->len && arch->has_firmware_tables && arch->has_firmware_tables(ram);
	return 0;
}

static int find_anchor(struct vp_image *image, struct vp_error *err)
{
	struct vp_ram *ram = image->space.ram;
	const struct vp_memory_arch *arch = image->space.arch;
	size_t nodes = 0;
	for (size_t block = 0; block < vp_ram_block_count(ram); block++)
		nodes += vp_ram_block(ram, block).size >= NODE_SIZE;
	if (arch->kernel_is_anywhere && nodes > 1)
		return vp_error_set(
			err, ENOTSUP,
			"on %s only RAM in one block can be read, and not NUMA nodes or DIMMs",
			arch->name);
	const uint64_t least_size = arch->kernel_is_anywhere && nodes ? NODE_SIZE : 0;
	g_autoptr(GArray) origins = g_array_new(FALSE, FALSE, sizeof(struct vp_ram_origin));
	for (size_t block = 0; block < vp_ram_block_count(ram); block++)
		if (vp_ram_block(ram, block).size >= least_size)
			arch->list_origins(vp_ram_block(ram, block), origins);
	bool runs_other = false;
	for (guint i = 0; i < origins->len; i++)
		VP_TRY(try_origin(image, g_array_index(origins, struct vp_ram_origin, i),
				  &runs_other, err));
	VP_TRY(vp_ram_check_pass(ram, err));
	if (!image->anchor.root || runs_other)
		return vp_error_set(err, ENOENT,
				    "its RAM shows no %s Linux kernel%s: it runs another system, "
				    "has not booted yet, or is encrypted",
				    arch->name, arch->known_kernels);
	vp_ram_begin_with(ram, image->origin, arch->hole_end);
	return 0;
}

static uint64_t next_page(uint64_t address, const struct vp_page *page)
{
	return (address | (page->size - 1)) + 1;
}

static bool find_start(struct vp_image *image, struct vp_page *page)
{
	const struct vp_memory_arch *arch = image->space.arch;
	const uint64_t known = image->anchor.start;
	const struct vp_span area = known ? (struct vp_span){ known, known + 1 } : arch->image_area;
	for (uint64_t at = area.from; vp_span_has(area, at); at = next_page(at, page)) {
		if (!vp_space_translate(&image->space, at, page))
			return false;
		image->start = at;
		image->physical_start = page->physical;
		if (page->is_present || page->size < arch->image_alignment)
			return page->is_present;
	}
	return false;
}

static void add_range(GArray *ranges, uint64_t from, uint64_t until)
{
	struct vp_span *last =
		ranges->len ? &g_array_index(ranges, struct vp_span, ranges->len - 1) : NULL;
	if (last && last->until == from)
		last->until = until;
	else
		g_array_append_vals(ranges, &(struct vp_span){ from, until }, 1);
}

/* Walks from the start of the image to the table in its data, which comes after the constants.
 *
 * The kernel gives the gaps between its sections to the page allocator, and so to users. They stay
 * mapped, but writable and not executable. Constants are read-only once the kernel has booted, and
 * executable until then. */
static bool walk_image(struct vp_image *image)
{
	struct vp_page page;
	if (!find_start(image, &page))
		return false;
	const uint64_t size = image->anchor.image_table - image->physical_start;
	const bool has_booted = !page.is_writable;
	g_autoptr(GArray) text = g_array_new(FALSE, FALSE, sizeof(struct vp_span));
	g_array_set_size(image->constants, 0);
	uint64_t last_present = image->start;
	for (uint64_t at = image->start; at - image->start <= size; at = next_page(at, &page)) {
		if (size > VP_MAX_IMAGE || !vp_space_translate(&image->space, at, &page))
			return false;
		if (!page.is_present) {
			if (next_page(at, &page) - last_present > image->space.arch->largest_gap)
				return false;
			continue;
		}
		if (page.physical - image->physical_start != at - image->start)
			return false;
		last_present = next_page(at, &page) - VP_PAGE;
		if (has_booted ? !page.is_writable : page.is_executable)
			add_range(page.is_executable ? text : image->constants, at,
				  next_page(at, &page));
	}
	g_array_append_vals(image->constants, text->data, text->len);
	return page.is_present;
}

static bool decode_image(void *context)
{
	struct vp_image *image = context;
	const struct vp_memory_arch *arch = image->space.arch;
	for (unsigned levels = arch->min_levels; levels <= arch->max_levels; levels++) {
		image->space.paging = (struct vp_paging){ image->anchor.root, levels };
		if (walk_image(image))
			return true;
	}
	return false;
}

int vp_image_find(struct vp_ram *ram, const struct vp_memory_arch *arch, struct vp_image *image,
		  struct vp_error *err)
{
	image->space = (struct vp_address_space){ .ram = ram, .arch = arch };
	image->constants = g_array_new(FALSE, FALSE, sizeof(struct vp_span));
	VP_TRY(find_anchor(image, err));
	int r = vp_ram_prove(ram, decode_image, image, err);
	return r < 0 ? vp_error_prefix(err, r, "cannot follow its kernel's page tables") : 0;
}

void vp_image_clear(struct vp_image *image)
{
	g_clear_pointer(&image->constants, g_array_unref);
}

bool vp_image_is_there(const struct vp_image *image)
{
	const struct vp_address_space *space = &image->space;
	struct vp_page page;
	return space->arch->anchor_holds(space->ram, &image->anchor) &&
	       vp_space_translate(space, image->start, &page) && page.is_present &&
	       page.physical == image->physical_start;
}

int vp_image_check_alone(const struct vp_image *image)
{
	const struct vp_address_space *space = &image->space;
	struct vp_image again = { .space = *space,
				  .anchor = image->anchor,
				  .origin = image->origin };
	vp_ram_begin_pass(space->ram);
	int r = find_anchor(&again, &(struct vp_error){ "" });
	vp_ram_begin_with(space->ram, image->origin, space->arch->hole_end);
	return r;
}

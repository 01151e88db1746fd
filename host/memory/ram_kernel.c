#include "host/memory/ram_kernel.h"

#include "host/memory/image.h"

#define BANNER "Linux version "
#define BANNER_SIZE 192
#define MAX_CONSTANTS (128 * VP_MIB)
#define MAX_BTF (64 * VP_MIB)
#define MAX_NOTES 65536
#define UUID_SIZE 16

/* Another architecture takes one more row here, and a file of its own. */
static const struct vp_memory_arch *const architectures[] = { &vp_x86_64_memory, &vp_arm64_memory };

struct vp_ram_kernel {
	struct vp_ram_kernel_info info;
	struct vp_image image;
	struct vp_address_space space; /* of all the kernel's memory, if its top table is known */
	struct vp_code_lists *lists;
	uint64_t banner_at, boot_id_at, clock_at;
	char banner[BANNER_SIZE];
	uint64_t uptime;
};

void vp_ram_kernel_free(struct vp_ram_kernel *k)
{
	if (!k)
		return;
	vp_code_lists_free(k->lists);
	vp_image_clear(&k->image);
	g_free(k);
}

const struct vp_ram_kernel_info *vp_ram_kernel_info(const struct vp_ram_kernel *k)
{
	return &k->info;
}

struct kernel_search {
	struct vp_ram_kernel *kernel;
	struct vp_kallsyms_table *symbols;
};

static void find_banner(struct vp_ram_kernel *k, const struct vp_buffer *bytes, uint64_t address)
{
	const uint8_t *at = bytes->data, *end = at + bytes->len;
	while (!k->banner_at && (at = memmem(at, (size_t)(end - at), BANNER, strlen(BANNER))) &&
	       end - at >= BANNER_SIZE) {
		if (g_ascii_isdigit(at[strlen(BANNER)])) {
			memcpy(k->banner, at, BANNER_SIZE);
			k->banner_at = address + (uint64_t)(at - bytes->data);
		}
		at++;
	}
}

/* Pages that cannot be read count as zeros, since most of them hold nothing that is needed. */
static void load_constants(const struct vp_address_space *space, struct vp_span range,
			   struct vp_buffer *out)
{
	const size_t len = MIN(range.until - range.from, MAX_CONSTANTS);
	if (vp_space_load(space, range.from, len, out))
		return;
	for (; out->len < len; out->len += VP_PAGE)
		if (!vp_space_read(space, range.from + out->len, out->data + out->len, VP_PAGE))
			memset(out->data + out->len, 0, VP_PAGE);
}

static bool search_constants(void *context)
{
	struct kernel_search *s = context;
	struct vp_ram_kernel *k = s->kernel;
	const struct vp_image *image = &k->image;
	g_clear_pointer(&s->symbols, vp_kallsyms_table_free);
	k->banner_at = 0;
	for (guint i = 0; i < image->constants->len && !s->symbols; i++) {
		struct vp_span range = g_array_index(image->constants, struct vp_span, i);
		VP_AUTO_BUFFER bytes = { 0 };
		load_constants(&image->space, range, &bytes);
		find_banner(k, &bytes, range.from);
		s->symbols =
			vp_kallsyms_table_find(bytes.data, bytes.len, range.from, image->start);
	}
	return s->symbols && k->banner_at;
}

static int find_symbols(struct vp_ram_kernel *k, struct vp_kallsyms_table **symbols,
			struct vp_error *err)
{
	struct kernel_search s = { k, NULL };
	int r = vp_ram_prove(k->image.space.ram, search_constants, &s, err);
	*symbols = s.symbols;
	if (r == -EBADMSG)
		return vp_error_set(
			err, ENODATA,
			"its kernel has no table of symbols that can be decoded; it needs "
			"CONFIG_KALLSYMS");
	VP_TRY(r);
	const struct vp_span text = { k->image.start,
				      vp_kallsyms_table_lookup(s.symbols, "_etext") };
	if (!vp_space_may_have_code(&k->image.space, text) ||
	    !vp_space_may_have_code(&k->image.space, vp_kallsyms_table_code(s.symbols)))
		return vp_error_set(err, EBADMSG,
				    "its kernel has code where Linux has none, so it may be "
				    "forged; use an agent");
	return 0;
}

/* Loads what lies between two symbols. */
static bool load_section(const struct vp_ram_kernel *k, const struct vp_kallsyms_table *symbols,
			 const char *first, const char *last, size_t limit, struct vp_buffer *out)
{
	uint64_t start = vp_kallsyms_table_lookup(symbols, first);
	uint64_t size = start ? vp_kallsyms_table_lookup(symbols, last) - start : 0;
	return size && size <= limit && vp_space_load(&k->image.space, start, size, out);
}

static void read_boot_id(const struct vp_ram_kernel *k, char *text)
{
	static const uint8_t unset[UUID_SIZE];
	uint8_t id[UUID_SIZE];
	*text = '\0';
	if (!vp_space_read(&k->image.space, k->boot_id_at, id, sizeof(id)) ||
	    !memcmp(id, unset, sizeof(id)))
		return;
	for (size_t i = 0; i < sizeof(id); i++)
		text += g_snprintf(text, 4, "%s%02x", i >= 4 && i <= 10 && i % 2 == 0 ? "-" : "",
				   id[i]);
}

static void describe(struct vp_ram_kernel *k, const struct vp_kallsyms_table *symbols)
{
	struct vp_ram_kernel_info *info = &k->info;
	info->arch = k->image.space.arch->name;
	const char *release = k->banner + strlen(BANNER);
	for (size_t i = 0; i < sizeof(info->release) - 1 && g_ascii_isgraph(release[i]); i++)
		info->release[i] = release[i];
	k->clock_at = vp_kallsyms_table_lookup(symbols, "tick_next_period");
	info->has_clock = k->clock_at;
	info->shows_resets = k->image.space.arch->firmware_area.until;
	k->boot_id_at = vp_kallsyms_table_lookup(symbols, "sysctl_bootid");
	read_boot_id(k, info->boot_id);
	info->reference_symbol =
		vp_kallsyms_table_lookup(symbols, "_text") == k->image.start ? "_text" : "_stext";
	info->text =
		(struct vp_span){ k->image.start, vp_kallsyms_table_lookup(symbols, "_etext") };

	VP_AUTO_BUFFER bytes = { 0 };
	if (load_section(k, symbols, "__start_notes", "__stop_notes", MAX_NOTES, &bytes))
		info->id = vp_buildid_from_notes(bytes.data, bytes.len);
	vp_buffer_put(&bytes, k->banner, sizeof(k->banner));
	vp_buffer_le64(&bytes, k->image.start);
	vp_buffer_le64(&bytes, k->image.physical_start);
	info->placement = vp_digest_of(bytes.data, bytes.len);
}

struct btf_search {
	struct vp_ram_kernel *kernel;
	const struct vp_kallsyms_table *symbols;
};

static bool locate_lists(void *context)
{
	const struct btf_search *s = context;
	struct vp_ram_kernel *k = s->kernel;
	g_clear_pointer(&k->lists, vp_code_lists_free);
	k->info.unknown_list = NULL;
	VP_AUTO_BUFFER bytes = { 0 };
	if (!load_section(k, s->symbols, "__start_BTF", "__stop_BTF", MAX_BTF, &bytes))
		return false;
	VP_AUTO(vp_btf_freep) struct vp_btf *btf = vp_btf_new(bytes.data, bytes.len);
	k->lists =
		btf ? vp_code_lists_new(&k->space, s->symbols, btf, &k->info.unknown_list) : NULL;
	return k->lists;
}

static void find_lists(struct vp_ram_kernel *k, const struct vp_kallsyms_table *symbols)
{
	const struct vp_image *image = &k->image;
	struct vp_error *why = &k->info.without_lists;
	uint64_t root = vp_kallsyms_table_lookup(symbols, image->space.arch->root_symbol);
	if (!root) {
		vp_error_format(why, "its kernel lacks CONFIG_KALLSYMS_ALL");
		return;
	}
	k->space = image->space;
	k->space.paging.root = root - image->start + image->physical_start;
	int r = vp_ram_prove(image->space.ram, locate_lists, &(struct btf_search){ k, symbols },
			     why);
	if (r == -EBADMSG)
		vp_error_format(why, "its kernel lacks CONFIG_DEBUG_INFO_BTF");
	if (r < 0)
		g_clear_pointer(&k->lists, vp_code_lists_free);
}

int vp_ram_kernel_find(struct vp_ram *ram, const char *architecture, struct vp_ram_kernel **out,
		       struct vp_kallsyms_table **symbols_out, struct vp_error *err)
{
	size_t row = 0;
	while (row < VP_COUNT(architectures) && strcmp(architectures[row]->name, architecture) != 0)
		row++;
	if (row == VP_COUNT(architectures))
		return vp_error_set(err, ENOTSUP, "the RAM of a guest on %s cannot be read",
				    architecture);
	VP_AUTO(vp_ram_kernel_freep) struct vp_ram_kernel *k = g_new0(struct vp_ram_kernel, 1);
	VP_AUTO(vp_kallsyms_table_freep) struct vp_kallsyms_table *symbols = NULL;
	vp_ram_begin_pass(ram);
	VP_TRY(vp_image_find(ram, architectures[row], &k->image, err));
	VP_TRY(find_symbols(k, &symbols, err));
	describe(k, symbols);
	find_lists(k, symbols);
	*out = g_steal_pointer(&k);
	*symbols_out = g_steal_pointer(&symbols);
	return 0;
}

bool vp_ram_kernel_check(struct vp_ram_kernel *k, struct vp_vital_signs *signs)
{
	const struct vp_address_space *space = &k->image.space;
	char banner[BANNER_SIZE], boot_id[sizeof(k->info.boot_id)];
	vp_ram_begin_pass(space->ram);
	if (!vp_image_is_there(&k->image) ||
	    !vp_space_read(space, k->banner_at, banner, sizeof(banner)) ||
	    memcmp(banner, k->banner, sizeof(banner)) != 0)
		return false;
	/* Without KASLR, the next boot of a kernel differs only in these two. */
	read_boot_id(k, boot_id);
	signs->uptime = vp_space_word(space, k->clock_at);
	if ((k->info.boot_id[0] && strcmp(boot_id, k->info.boot_id) != 0) ||
	    vp_add_sat(signs->uptime, VP_SECOND) < k->uptime)
		return false;
	k->uptime = signs->uptime;

	const struct vp_span area = space->arch->firmware_area;
	VP_AUTO_BUFFER bytes = { 0 };
	vp_buffer_zeros(&bytes, area.until - area.from);
	vp_ram_read(space->ram, area.from, bytes.data, bytes.len);
	signs->firmware = vp_digest_of(bytes.data, bytes.len);
	return true;
}

int vp_ram_kernel_check_alone(const struct vp_ram_kernel *k)
{
	return vp_image_check_alone(&k->image);
}

struct vp_code_set *vp_ram_kernel_read_code(struct vp_ram_kernel *k,
					    const struct vp_code_set *earlier)
{
	vp_ram_begin_pass(k->image.space.ram);
	return vp_code_lists_read(k->lists, earlier);
}

void vp_ram_kernel_read_text(struct vp_ram_kernel *k, uint64_t address, size_t size,
			     struct vp_buffer *out)
{
	const struct vp_address_space *space = &k->image.space;
	vp_ram_begin_pass(space->ram);
	for (out->len = 0; out->len < size;) {
		uint64_t at = address + out->len;
		size_t part = MIN(size - out->len, VP_PAGE - at % VP_PAGE);
		struct vp_page page;
		/* Data is executable too while the kernel boots. */
		if (!vp_space_translate(space, at, &page) || !page.is_present ||
		    !page.is_executable || (page.is_writable && !vp_span_has(k->info.text, at)) ||
		    !vp_ram_read(space->ram, page.physical, vp_buffer_room(out, part), part))
			return;
		out->len += part;
	}
}

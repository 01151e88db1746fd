#include "host/counters/table.h"

#include "host/base/table.h"

#include <math.h>

const struct vp_counter_row vp_counter_rows[VP_COUNTERS] = {
#define ROW(id, its_name, its_kind, its_unit, its_scope, ...) \
	[VP_COUNTER_##id] = { .name = its_name,               \
			      .kind = VP_KIND_##its_kind,     \
			      .unit = VP_AS_##its_unit,       \
			      .scope = VP_SCOPE_##its_scope,  \
			      .area = AREA,                   \
			      __VA_ARGS__ },
#define COUNTER(id, name, kind, unit, scope, its_reader, ...) \
	ROW(id, name, kind, unit, scope, .reader = &vp_##its_reader##_reader, .help = __VA_ARGS__)
#define FIGURE(id, name, kind, unit, scope, ...) \
	ROW(id, name, kind, unit, scope, .help = __VA_ARGS__)
#define DERIVED(id, name, unit, scope, function, ...) \
	ROW(id, name, LEVEL, unit, scope, .derive = function, .help = __VA_ARGS__)
#include "host/counters/rows/all.def"
};

const struct vp_scope_row vp_scope_rows[VP_SCOPES] = {
#define SCOPE_ROW(id, ...) { __VA_ARGS__ },
	VP_SCOPE_ROWS(SCOPE_ROW)
};

const char *vp_area_name(enum vp_area area)
{
	static const char *const names[VP_AREAS] = { "cpu",    "disk",	"network",
						     "memory", "setup", "guest" };
	return names[area];
}

enum vp_counter vp_counter_named(const char *name)
{
	VP_EACH_COUNTER(counter)
	if (!g_ascii_strcasecmp(vp_counter_rows[counter].name, name))
		return counter;
	return VP_COUNTER_NONE;
}

const char *vp_counter_stored_name(enum vp_counter counter)
{
	const struct vp_counter_row *row = &vp_counter_rows[counter];
	return row->stored_as ? row->stored_as : row->name;
}

enum vp_counter vp_counter_stored_as(const char *name)
{
	VP_EACH_COUNTER(counter)
	if (vp_counter_rows[counter].reader && !g_strcmp0(vp_counter_stored_name(counter), name))
		return counter;
	return VP_COUNTER_NONE;
}

bool vp_counter_is_of_vm(enum vp_counter counter)
{
	const struct vp_counter_row *row = &vp_counter_rows[counter];
	return counter && !row->is_hidden && row->kind != VP_KIND_TEXT &&
	       (row->scope == VP_SCOPE_VM || vp_scope_rows[row->scope].json_list);
}

bool vp_counter_is_for_owner(enum vp_counter counter)
{
	const struct vp_counter_row *row = &vp_counter_rows[counter];
	return counter && row->kind != VP_KIND_TEXT &&
	       (row->area == VP_AREA_CPU || row->reader == &vp_process_reader);
}

enum vp_unit vp_counter_shown_unit(enum vp_counter counter)
{
	const struct vp_counter_row *row = &vp_counter_rows[counter];
	return row->kind == VP_KIND_SUM && row->unit == VP_AS_NS ? VP_AS_PERCENT : row->unit;
}

static struct vp_amount amount_of_bytes(double bytes)
{
	static const char *const units[] = { "B", "KiB", "MiB", "GiB", "TiB", "PiB" };
	size_t unit = 0;
	for (; bytes >= 1000 && unit + 1 < VP_COUNT(units); unit++)
		bytes /= 1024;
	struct vp_amount amount;
	g_snprintf(amount.text, sizeof(amount.text), "%.*f %s", unit > 0, bytes, units[unit]);
	return amount;
}

struct vp_amount vp_amount(enum vp_unit unit, double value)
{
	struct vp_amount amount = { "-" };
	if (isnan(value))
		return amount;
	if (unit == VP_AS_BYTES)
		return amount_of_bytes(value);
	if (unit == VP_AS_NS)
		g_strlcpy(amount.text, vp_duration((uint64_t)CLAMP(value, 0, 0x1p63)).text,
			  sizeof(amount.text));
	else
		g_snprintf(amount.text, sizeof(amount.text),
			   unit == VP_AS_PERCENT			      ? "%.1f%%"
			   : value > 0 && value < 10 && value != floor(value) ? "%.1f"
									      : "%.0f",
			   value);
	return amount;
}

/* Text in columns. */
#pragma once

#include "host/base/base.h"

struct vp_duration {
	char text[24];
};

/* Returns a duration as text, in a unit that suits it. */
struct vp_duration vp_duration(uint64_t ns);

struct vp_table;

/* Headings are separated by tabs. One that starts with '>' has its column aligned to the right. */
struct vp_table *vp_table_new(const char *headings);
/* Frees the table. */
void vp_table_free(struct vp_table *table);
VP_DEFINE_FREEP(vp_table)
/* Adds the next cell; rows wrap by themselves. */
void vp_table_add(struct vp_table *table, const char *format, ...) VP_PRINTF(2);
/* Adds a cell with a duration. */
void vp_table_add_duration(struct vp_table *table, uint64_t ns);
/* Appends the table's lines to `out`. */
void vp_table_format(const struct vp_table *table, GString *out);

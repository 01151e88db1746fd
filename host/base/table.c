#include "host/base/table.h"

#include "common/text.h"

struct vp_table {
	char **headings;
	GPtrArray *cells;
};

struct vp_table *vp_table_new(const char *headings)
{
	struct vp_table *table = g_new(struct vp_table, 1);
	*table = (struct vp_table){ g_strsplit(headings, "\t", -1),
				    g_ptr_array_new_with_free_func(g_free) };
	for (char **heading = table->headings; *heading; heading++)
		vp_table_add(table, "%s", *heading + (**heading == '>'));
	return table;
}

void vp_table_free(struct vp_table *table)
{
	g_strfreev(table->headings);
	g_ptr_array_unref(table->cells);
	g_free(table);
}

void vp_table_add(struct vp_table *table, const char *format, ...)
{
	va_list args;
	va_start(args, format);
	char *cell = g_strdup_vprintf(format, args);
	va_end(args);
	vp_text_defuse(cell, strlen(cell));
	g_ptr_array_add(table->cells, cell);
}

struct vp_duration vp_duration(uint64_t ns)
{
	struct vp_duration duration;
	if (ns >= VP_SECOND)
		g_snprintf(duration.text, sizeof(duration.text), "%.2f s", (double)ns / 1e9);
	else
		g_snprintf(duration.text, sizeof(duration.text),
			   ns >= VP_MS ? "%.1f ms" : "%.1f us",
			   (double)ns / (ns >= VP_MS ? 1e6 : 1e3));
	return duration;
}

void vp_table_add_duration(struct vp_table *table, uint64_t ns)
{
	vp_table_add(table, "%s", vp_duration(ns).text);
}

void vp_table_format(const struct vp_table *table, GString *out)
{
	guint columns = MAX(g_strv_length(table->headings), 1);
	long *widths = g_new0(long, columns);
	for (guint i = 0; i < table->cells->len; i++)
		widths[i % columns] =
			MAX(widths[i % columns], g_utf8_strlen(table->cells->pdata[i], -1));
	for (guint i = 0; i < table->cells->len; i++) {
		const char *cell = table->cells->pdata[i];
		guint column = i % columns;
		int padding = (int)(widths[column] - g_utf8_strlen(cell, -1));
		bool last = column + 1 == columns, right = table->headings[column][0] == '>';
		g_string_append_printf(out, "%*s%s%*s%s", right ? padding : 0, "", cell,
				       right || last ? 0 : padding, "", last ? "\n" : "  ");
	}
	g_free(widths);
}

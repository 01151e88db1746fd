#include "host/counters/reader.h"

#include <libxml/xpath.h>

void vp_poll_put(struct vp_poll *poll, struct vp_owner owner, enum vp_counter counter,
		 uint64_t number)
{
	uint64_t scaled;
	if (g_uint64_checked_mul(&scaled, number, MAX(vp_counter_rows[counter].scale, 1)))
		vp_reading_put(poll->reading, owner, counter, scaled);
}

void vp_poll_unread(struct vp_poll *poll, uint32_t pid, enum vp_area area, const char *format, ...)
{
	va_list arguments;
	va_start(arguments, format);
	g_autofree char *why = g_strdup_vprintf(format, arguments);
	va_end(arguments);
	g_autofree char *name = g_strconcat(vp_area_name(area), "/", poll->reader->name, NULL);
	vp_reading_put_text(poll->reading, VP_OF_NAME(pid, name), VP_COUNTER_UNREAD, why);
}

/* Returns what follows the first `len` bytes of `field`, on the line that they open. */
static const char *after_field(const char *text, const char *field, size_t len)
{
	for (const char *line = text; line; line = strchr(line, '\n')) {
		line += *line == '\n';
		if (!strncmp(line, field, len) && line[len] && strchr(" \t:=", line[len]))
			return line + len + 1;
	}
	return NULL;
}

bool vp_text_number(const char *text, const char *field, uint64_t *out)
{
	size_t len = field ? strcspn(field, " ") : 0;
	const char *at = text && field ? after_field(text, field, len) : text;
	if (at && field && field[len]) {
		g_autofree char *key = g_strconcat(field + len, "=", NULL);
		at = g_strstr_len(at - 1, (gssize)strcspn(at, "\n") + 1, key);
		at = at ? at + strlen(key) : NULL;
	}
	at = at ? at + strspn(at, " \t") : "";
	if (g_ascii_isdigit(*at))
		*out = g_ascii_strtoull(at, NULL, 10);
	return g_ascii_isdigit(*at);
}

static const char *word_at(const char *text, unsigned index)
{
	for (; text && *text && index; index--)
		text = strchr(text + 1, ' ');
	return text ? text + (*text == ' ') : "";
}

uint64_t vp_number_at(const char *text, unsigned index)
{
	return g_ascii_strtoull(word_at(text, index), NULL, 10);
}

/* The name, which is the second field, may hold anything. */
const char *vp_stat_field(const char *stat, unsigned number)
{
	return word_at(stat ? strrchr(stat, ')') : NULL, number - 2);
}

uint64_t vp_ns_of_ticks(uint64_t ticks)
{
	return ticks * (VP_SECOND / (uint64_t)sysconf(_SC_CLK_TCK));
}

/* A document begins like a node, and is its own `doc`. */
static xmlXPathObjectPtr evaluate(xmlNodePtr node, const char *xpath)
{
	if (!node)
		return NULL;
	xmlXPathContextPtr context = xmlXPathNewContext(node->doc);
	xmlXPathObjectPtr result = xmlXPathNodeEval(node, (const xmlChar *)xpath, context);
	xmlXPathFreeContext(context);
	return result;
}

char *vp_xml_text(void *node, const char *xpath)
{
	xmlXPathObjectPtr result = evaluate(node, xpath);
	xmlChar *text = xmlXPathCastToString(result);
	char *copy = g_strdup(text ? (const char *)text : "");
	xmlFree(text);
	xmlXPathFreeObject(result);
	return copy;
}

GPtrArray *vp_xml_nodes(void *node, const char *xpath)
{
	GPtrArray *nodes = g_ptr_array_new();
	xmlXPathObjectPtr result = evaluate(node, xpath);
	for (int i = 0; result && result->nodesetval && i < result->nodesetval->nodeNr; i++)
		g_ptr_array_add(nodes, result->nodesetval->nodeTab[i]);
	xmlXPathFreeObject(result);
	return nodes;
}

bool vp_parameter_number(const virTypedParameter *parameter, uint64_t *out)
{
	switch (parameter ? parameter->type : 0) {
	case VIR_TYPED_PARAM_INT:
		*out = (uint64_t)parameter->value.i;
		return parameter->value.i >= 0;
	case VIR_TYPED_PARAM_LLONG:
		*out = (uint64_t)parameter->value.l;
		return parameter->value.l >= 0;
	case VIR_TYPED_PARAM_UINT:
		*out = parameter->value.ui;
		return true;
	case VIR_TYPED_PARAM_ULLONG:
		*out = parameter->value.ul;
		return true;
	case VIR_TYPED_PARAM_BOOLEAN:
		*out = parameter->value.b != 0;
		return true;
	default:
		return false;
	}
}

bool vp_parameters_number(const struct vp_parameters *parameters, const char *name, uint64_t *out)
{
	for (int i = 0; i < parameters->count; i++)
		if (!strcmp(parameters->items[i].field, name))
			return vp_parameter_number(&parameters->items[i], out);
	return false;
}

/* Returns a copy of the value of the first line "NAME: VALUE" of a file, or NULL. It reads no
 * further, since /proc/cpuinfo is slow on a large host. */
static char *value_in_file(const char *directory, const char *file, const char *name)
{
	g_autofree char *path = g_strconcat(directory, "/", file, NULL);
	FILE *stream = fopen(path, "re");
	g_autofree char *line = NULL;
	char *value = NULL;
	for (size_t size = 0; stream && !value && getline(&line, &size, stream) > 0;)
		if (g_str_has_prefix(line, name) && strchr(line, ':'))
			value = g_strstrip(g_strdup(strchr(line, ':') + 1));
	if (stream)
		fclose(stream);
	return value;
}

char *vp_cpu_flags(const char *root)
{
	return value_in_file(root, "proc/cpuinfo", "flags");
}

char *vp_thread_cpus(const char *directory)
{
	return value_in_file(directory, "status", "Cpus_allowed_list");
}

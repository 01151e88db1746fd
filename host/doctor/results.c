#include "host/doctor/results.h"

#include <stdio.h>

static const char *const health_names[] = { "ok", "warning", "failure" };

void vp_result_add(json_object *results, const char *subject, const char *check,
		   enum vp_health health, const char *remedy, const char *format, ...)
{
	va_list args;
	va_start(args, format);
	g_autofree char *text = g_strdup_vprintf(format, args);
	va_end(args);
	g_autofree char *detail = vp_printable(text, 2048);
	json_object *result = json_object_new_object();
	vp_json_set_text(result, "subject", subject);
	vp_json_set_text(result, "check", check);
	vp_json_set_text(result, "status", health_names[health]);
	vp_json_set_text(result, "detail", detail);
	vp_json_set_text(result, "remedy", health == VP_OK ? NULL : remedy);
	json_object_array_add(results, result);
}

void vp_results_print(json_object *results)
{
	for (size_t i = 0; i < vp_json_length(results); i++) {
		json_object *result = json_object_array_get_idx(results, i);
		printf("%-8s %s: %s: %s\n", vp_json_text(result, "status"),
		       vp_json_text(result, "subject"), vp_json_text(result, "check"),
		       vp_json_text(result, "detail"));
		g_auto(GStrv) lines = g_strsplit(
			vp_json_text(result, "remedy") ? vp_json_text(result, "remedy") : "", "\n",
			-1);
		for (char **line = lines; *line; line++)
			printf("           %s\n", *line);
	}
}

size_t vp_results_failures(json_object *results)
{
	size_t failures = 0;
	for (size_t i = 0; i < vp_json_length(results); i++)
		failures +=
			!g_strcmp0(vp_json_text(json_object_array_get_idx(results, i), "status"),
				   health_names[VP_FAILURE]);
	return failures;
}

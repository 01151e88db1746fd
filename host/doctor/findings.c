#include "host/doctor/findings.h"

#include <stdio.h>

static const char *const health_names[] = { "ok", "warning", "failure" };

void vp_finding_add(json_object *findings, const char *subject, const char *check,
		    enum vp_health health, const char *remedy, const char *format, ...)
{
	va_list args;
	va_start(args, format);
	g_autofree char *text = g_strdup_vprintf(format, args);
	va_end(args);
	g_autofree char *detail = vp_printable(text, 2048);
	json_object *finding = json_object_new_object();
	vp_json_set_text(finding, "subject", subject);
	vp_json_set_text(finding, "check", check);
	vp_json_set_text(finding, "status", health_names[health]);
	vp_json_set_text(finding, "detail", detail);
	vp_json_set_text(finding, "remedy", health == VP_OK ? NULL : remedy);
	json_object_array_add(findings, finding);
}

void vp_findings_print(json_object *findings)
{
	for (size_t i = 0; i < vp_json_length(findings); i++) {
		json_object *finding = json_object_array_get_idx(findings, i);
		printf("%-8s %s: %s: %s\n", vp_json_text(finding, "status"),
		       vp_json_text(finding, "subject"), vp_json_text(finding, "check"),
		       vp_json_text(finding, "detail"));
		g_auto(GStrv) lines = g_strsplit(
			vp_json_text(finding, "remedy") ? vp_json_text(finding, "remedy") : "",
			"\n", -1);
		for (char **line = lines; *line; line++)
			printf("           %s\n", *line);
	}
}

size_t vp_findings_failures(json_object *findings)
{
	size_t failures = 0;
	for (size_t i = 0; i < vp_json_length(findings); i++)
		failures +=
			!g_strcmp0(vp_json_text(json_object_array_get_idx(findings, i), "status"),
				   health_names[VP_FAILURE]);
	return failures;
}

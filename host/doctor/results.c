#include "host/doctor/results.h"

static void free_result(void *pointer)
{
	struct vp_result *result = pointer;
	g_free(result->subject);
	g_free(result->check);
	g_free(result->detail);
	g_free(result->remedy);
	g_free(result);
}

GPtrArray *vp_results_new(void)
{
	return g_ptr_array_new_with_free_func(free_result);
}

void vp_result_add(GPtrArray *results, const char *subject, const char *check,
		   enum vp_health health, const char *remedy, const char *format, ...)
{
	va_list args;
	va_start(args, format);
	g_autofree char *text = g_strdup_vprintf(format, args);
	va_end(args);
	struct vp_result *result = g_new(struct vp_result, 1);
	*result = (struct vp_result){ .subject = g_strdup(subject),
				      .check = g_strdup(check),
				      .health = health,
				      .detail = vp_printable(text, 2048),
				      .remedy = health == VP_OK ? NULL : g_strdup(remedy) };
	g_ptr_array_add(results, result);
}

size_t vp_results_failures(const GPtrArray *results)
{
	size_t failures = 0;
	VP_EACH(const struct vp_result, result, results)
		failures += result->health == VP_FAILURE;
	return failures;
}

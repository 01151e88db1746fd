#include "host/base/diagnostic.h"

#include "host/base/base.h"

static GMutex lock;
static vp_diagnostic_fn handler;
static void *handler_context;
static _Thread_local bool is_muted;

void vp_diagnostic_set_handler(vp_diagnostic_fn new_handler, void *context)
{
	g_mutex_lock(&lock);
	handler = new_handler;
	handler_context = context;
	g_mutex_unlock(&lock);
}

void vp_diagnostic_mute_thread(void)
{
	is_muted = true;
}

static void deliver(struct vp_diagnostic diagnostic)
{
	if (is_muted)
		return;
	g_autofree char *text = vp_printable(diagnostic.text, SIZE_MAX);
	g_autofree char *subject =
		diagnostic.subject ? vp_printable(diagnostic.subject, SIZE_MAX) : NULL;
	diagnostic.text = text;
	diagnostic.subject = subject;
	g_mutex_lock(&lock);
	if (handler)
		handler(&diagnostic, handler_context);
	g_mutex_unlock(&lock);
}

void vp_diagnose(enum vp_diagnostic_kind kind, const char *vm, const char *format, ...)
{
	va_list args;
	va_start(args, format);
	g_autofree char *text = g_strdup_vprintf(format, args);
	va_end(args);
	deliver((struct vp_diagnostic){ .kind = kind, .subject = vm, .text = text });
}

void vp_progress(const char *subject, const char *phase, uint64_t done, uint64_t total,
		 const char *unit)
{
	deliver((struct vp_diagnostic){ VP_DIAGNOSTIC_PROGRESS, subject, phase, done, total,
					unit });
}

void vp_progress_done(const char *subject)
{
	deliver((struct vp_diagnostic){
		.kind = VP_DIAGNOSTIC_PROGRESS_END, .subject = subject, .text = "" });
}

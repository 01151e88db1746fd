#include "host/analysis/subject.h"

/* A loss stands out if it is this much of the time in which the vCPUs wanted a CPU. */
#define OF_DEMAND 0.15
/* A nearly idle VM has large shares of nothing, so it must also be this much of one CPU. */
#define OF_ONE_CPU 0.10

double vp_percent_of(double part, double whole)
{
	return whole > 0 ? MIN(100 * part / whole, 100) : 0;
}

bool vp_stands_out(const struct vp_subject *s, double lost_ns, double whole)
{
	return lost_ns >= OF_DEMAND * whole && lost_ns >= OF_ONE_CPU * s->window;
}

struct vp_vm_finding *vp_subject_add(const struct vp_subject *s, const char *kind, double lost_ns,
				     const char *format, ...)
{
	va_list arguments;
	va_start(arguments, format);
	g_autofree char *text = g_strdup_vprintf(format, arguments);
	va_end(arguments);
	g_autofree char *sentence = g_strconcat(s->vm->vm->label, " ", text, NULL);
	const struct vp_vm_finding finding = { .vm = s->vm,
					       .kind = kind,
					       .lost_ns = (uint64_t)lost_ns,
					       .text = vp_printable(sentence, SIZE_MAX) };
	g_array_append_val(s->findings, finding);
	return &g_array_index(s->findings, struct vp_vm_finding, s->findings->len - 1);
}

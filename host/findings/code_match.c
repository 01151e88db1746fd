#include "host/findings/code_match.h"

#include "host/analysis/hot_code.h"
#include "host/base/words.h"

/* Returns what to call the code if it matches, or NULL. */
static const char *match(const struct vp_hot_code *code, const struct vp_code_patterns *patterns)
{
	if (code->function && !g_str_has_prefix(code->function, "fun_"))
		return vp_words_match(code->in_kernel ? patterns->kernel : patterns->user,
				      code->function)
			       ? code->function
			       : NULL;
	const char *slash = code->file ? strrchr(code->file, '/') : NULL,
		   *file = slash ? slash + 1 : code->file;
	return vp_words_match(patterns->files, file) ? file : NULL;
}

struct vp_hot_match vp_hot_match(const struct vp_figures *f,
				 const struct vp_code_patterns *patterns)
{
	struct vp_hot_match sum = { 0 };
	for (guint i = 0; f->hot_code && i < f->hot_code->len; i++) {
		const struct vp_hot_code *code = f->hot_code->pdata[i];
		const char *name = match(code, patterns);
		if (name && !sum.hottest)
			sum = (struct vp_hot_match){ .hottest = name, .process = code->process };
		sum.share += name ? code->share : 0;
	}
	sum.ns = sum.share * MAX(f->running - f->on_host - f->polling, 0);
	return sum;
}

bool vp_has_function_names(const struct vp_figures *f)
{
	double named = 0;
	for (guint i = 0; f->hot_code && i < f->hot_code->len; i++) {
		const struct vp_hot_code *code = f->hot_code->pdata[i];
		named += code->function || code->file ? code->share : -code->share;
	}
	return named > 0;
}

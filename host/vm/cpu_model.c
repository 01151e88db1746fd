#include "host/vm/cpu_model.h"

#include "host/base/words.h"

enum {
	SSSE3 = 1,
	SSE4_2 = 2,
	AES = 4,
	PCLMUL = 8,
	AVX = 16,
	AVX2 = 32,
	SHA = 64,
	AVX512 = 128,

	NEHALEM = SSSE3 | SSE4_2,
	WESTMERE = NEHALEM | AES | PCLMUL,
	HASWELL = WESTMERE | AVX | AVX2,
	EVERYTHING = HASWELL | SHA | AVX512,
};

/* A program uses an extension of AVX only if it finds AVX too. */
static const struct {
	unsigned bit, needs;
	const char *in_cpuinfo, *in_qemu;
} features[] = {
	{ SSSE3, 0, "ssse3", "ssse3" }, { SSE4_2, 0, "sse4_2", "sse4-2" },
	{ AES, 0, "aes", "aes" },	{ PCLMUL, 0, "pclmulqdq", "pclmulqdq" },
	{ AVX, 0, "avx", "avx" },	{ AVX2, AVX, "avx2", "avx2" },
	{ SHA, 0, "sha_ni", "sha-ni" }, { AVX512, AVX, "avx512f", "avx512f" },
};

/* The first pattern that fits a model's name counts. */
static const struct {
	const char *pattern;
	unsigned features;
} models[] = {
	{ "qemu??*", 0 },
	{ "kvm??*", 0 },
	{ "cpu64-rhel*", 0 },
	{ "Opteron_G1*", 0 },
	{ "Opteron_G2*", 0 },
	{ "Opteron_G3*", 0 },
	{ "phenom*", 0 },
	{ "core2duo*", SSSE3 },
	{ "Conroe*", SSSE3 },
	{ "Penryn*", SSSE3 },
	{ "Nehalem*", NEHALEM },
	{ "Westmere*", WESTMERE },
	{ "Denverton*", WESTMERE | SHA },
	{ "Snowridge*", WESTMERE | SHA },
	{ "Opteron_G*", WESTMERE | AVX },
	{ "SandyBridge*", WESTMERE | AVX },
	{ "IvyBridge*", WESTMERE | AVX },
	{ "Haswell*", HASWELL },
	{ "Broadwell*", HASWELL },
	{ "Skylake-Client*", HASWELL },
	{ "Skylake-Server*", HASWELL | AVX512 },
	{ "Cascadelake*", HASWELL | AVX512 },
	{ "Cooperlake*", HASWELL | AVX512 },
};

char *vp_cpu_model_name(const char *option)
{
	g_autofree char *name = option ? g_strndup(option, strcspn(option, ",")) : NULL;
	return vp_printable(name ? name : "qemu64", 64);
}

bool vp_cpu_model_has(const char *option, const char *name, bool usually)
{
	g_auto(GStrv) items = g_strsplit(option ? option : "", ",", -1);
	bool is_on = usually, is_removed = false;
	for (char **item = items + !!items[0]; *item; item++) {
		char *key = *item + (**item == '+' || **item == '-'), *value = strchr(key, '=');
		if (value)
			*value++ = '\0';
		if (strcmp(g_strdelimit(key, "_.", '-'), name) != 0)
			continue;
		/* QEMU applies the old form "-feature" last, wherever it stands. */
		is_removed |= **item == '-';
		is_on = !value || !vp_words_have("off no false n", value);
	}
	return is_on && !is_removed;
}

char *vp_cpu_model_hides(const char *option, const char *host_flags)
{
	g_autofree char *name = vp_cpu_model_name(option);
	size_t model = 0;
	while (model < VP_COUNT(models) && !g_pattern_match_simple(models[model].pattern, name))
		model++;
	unsigned usual = model < VP_COUNT(models) ? models[model].features : EVERYTHING, seen = 0;
	GString *hidden = g_string_new(NULL);
	for (size_t i = 0; i < VP_COUNT(features); i++) {
		if (vp_cpu_model_has(option, features[i].in_qemu, usual & features[i].bit) &&
		    (seen & features[i].needs) == features[i].needs)
			seen |= features[i].bit;
		else if (vp_words_have(host_flags, features[i].in_cpuinfo))
			g_string_append_printf(hidden, "%s%s", hidden->len ? " " : "",
					       features[i].in_cpuinfo);
	}
	return g_string_free(hidden, FALSE);
}

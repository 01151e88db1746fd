/* libiberty demangles, as it does for perf. It is not made for hostile names: a few hundred bytes
 * can keep it busy for years, or crash it. So it runs in a helper, with a little CPU time for each
 * name. */
#include "host/base/demangle.h"

#include "common/symtab.h"
#include "common/text.h"
#include "host/base/helper.h"

#include <stdlib.h>

#define HAVE_DECL_BASENAME 1 /* or libiberty.h declares its own */
#if __has_include(<libiberty/demangle.h>)
#include <libiberty/demangle.h>
#else
#include <demangle.h>
#endif

#define MAX_NAME VP_SYMBOL_NAME_MAX
/* By default libiberty refuses longer names, to save its stack. */
#define MAX_NAME_FOR_PERF 1024
#define CPU_PER_NAME (100 * VP_MS)
/* After this many deaths of the helper, all names stay mangled. That bounds the time that a guest
 * can waste. */
#define MAX_DEATHS 32
#define PLT_SUFFIX "@plt"

static bool is_d(const char *name)
{
	return g_str_has_prefix(name, "_D") &&
	       (g_ascii_isdigit(name[2]) || !strcmp(name, "_Dmain"));
}

/* Rust's older form is that of C++, with a hash as its last part. */
static bool is_rust(const char *name)
{
	const char *hash = g_str_has_prefix(name, "_ZN") ? g_strrstr(name, "17h") : NULL;
	return hash ? strspn(hash + 3, "0123456789abcdef") == 16 && hash[3 + 16] == 'E'
		    : g_str_has_prefix(name, "_R") && g_ascii_isupper(name[2]);
}

/* Ada's other names look like those of C, as `bpf_object__open` does. */
static bool is_ada(const char *name)
{
	return g_str_has_prefix(name, "_ada_");
}

static char *demangle_with_libiberty(const char *name)
{
	char *plain = cplus_demangle(name, DMGL_NO_RECURSE_LIMIT | (is_d(name)	   ? DMGL_DLANG
								    : is_ada(name) ? DMGL_GNAT
										   : 0));
	/* libiberty puts angle brackets around a name that is not Ada's. */
	if (plain && is_ada(name) && *plain == '<')
		*plain = '\0';
	return plain;
}

/* The checksum keeps apart long names that are cut to the same beginning. */
static uint64_t checksum_of(const char *name)
{
	g_autofree char *hex = g_compute_checksum_for_string(G_CHECKSUM_SHA256, name, -1);
	hex[16] = '\0';
	return g_ascii_strtoull(hex, NULL, 16);
}

/* The request is a name with its NUL. The reply is the demangled name without one, or nothing. */
static void demangle_in_helper(struct vp_cursor request, const int *fds, struct vp_buffer *reply)
{
	(void)fds;
	char *plain = demangle_with_libiberty(vp_cursor_string(&request));
	if (plain)
		reply->len = vp_text_shorten((char *)vp_buffer_room(reply, MAX_NAME), MAX_NAME - 1,
					     plain, strlen(plain), checksum_of(plain));
	free(plain);
}

/* Returns the demangled name, or NULL. */
static char *ask_helper(const char *name)
{
	static const struct vp_helper_job job = { "virt-perf-names", demangle_in_helper,
						  CPU_PER_NAME, MAX_NAME };
	static struct vp_helper helper = { .job = &job };
	static gint deaths;
	VP_AUTO_BUFFER plain = { 0 };
	if (g_atomic_int_get(&deaths) < MAX_DEATHS &&
	    vp_helper_call(&helper, vp_cursor_over(name, strlen(name) + 1), NULL, 0, &plain) < 0)
		g_atomic_int_inc(&deaths);
	return plain.len ? g_strdup(vp_buffer_text(&plain)) : NULL;
}

/* Takes "Ljava/lang/String;" off the front of `*at`. */
static bool put_java_class(const char **at, GString *out)
{
	size_t len = strcspn(*at, ";() ");
	if (**at != 'L' || len < 2 || (*at)[len] != ';')
		return false;
	for (size_t i = 1; i < len; i++)
		g_string_append_c(out, (*at)[i] == '/' ? '.' : (*at)[i]);
	*at += len + 1;
	return true;
}

static bool put_java_type(const char **at, GString *out)
{
	static const char letters[] = "BCDFIJSZ";
	static const char *const names[] = { "byte", "char", "double", "float",
					     "int",  "long", "short",  "boolean" };
	size_t dimensions = strspn(*at, "[");
	*at += dimensions;
	const char *letter = **at ? strchr(letters, **at) : NULL;
	if (letter) {
		g_string_append(out, names[letter - letters]);
		++*at;
	} else if (!put_java_class(at, out)) {
		return false;
	}
	while (dimensions--)
		g_string_append(out, "[]");
	return true;
}

/* perf's JVMTI agent writes a class, a method and its descriptor. Returns NULL for anything else.
 */
static char *demangle_java(const char *at)
{
	g_autoptr(GString) out = g_string_new("");
	const char *open = put_java_class(&at, out) ? strchr(at, '(') : NULL;
	if (!open)
		return NULL;
	g_string_append_len(g_string_append_c(out, '.'), at, open + 1 - at);
	for (at = open + 1; *at != ')';) {
		g_string_append(out, at == open + 1 ? "" : ", ");
		if (!put_java_type(&at, out))
			return NULL;
	}
	return g_strconcat(out->str, ")", NULL);
}

/* A module's name follows "caml". Two underscores stand for a dot, and $ starts a byte in hex. */
static char *demangle_ocaml(const char *name)
{
	if (!g_str_has_prefix(name, "caml") || !g_ascii_isupper(name[strlen("caml")]))
		return NULL;
	GString *out = g_string_new("");
	for (const char *at = name + strlen("caml"); *at; at++) {
		if (at[0] == '_' && at[1] == '_') {
			g_string_append_c(out, '.');
			at++;
		} else if (at[0] == '$' && g_ascii_isxdigit(at[1]) && g_ascii_isxdigit(at[2])) {
			g_string_append_c(out, (char)(g_ascii_xdigit_value(at[1]) << 4 |
						      g_ascii_xdigit_value(at[2])));
			at += 2;
		} else {
			g_string_append_c(out, *at);
		}
	}
	vp_text_defuse(out->str, out->len);
	return g_string_free(out, FALSE);
}

bool vp_demangle_is_beyond_perf(const char *name)
{
	return g_str_has_suffix(name, PLT_SUFFIX) || is_rust(name) || is_d(name) || is_ada(name) ||
	       strlen(name) > MAX_NAME_FOR_PERF;
}

char *vp_demangle(const char *name)
{
	char *other = name[0] == 'L' ? demangle_java(name) : demangle_ocaml(name);
	if (other)
		return other;
	bool mangled = g_str_has_prefix(name, "_Z") || g_str_has_prefix(name, "_R") ||
		       g_str_has_prefix(name, "_GLOBAL_") || is_d(name) || is_ada(name);
	if (!mangled || strlen(name) >= MAX_NAME)
		return g_strdup(name);
	/* libiberty would drop the ending, and the stub would pass for the function. */
	const char *suffix = g_str_has_suffix(name, PLT_SUFFIX) ? PLT_SUFFIX : "";
	g_autofree char *stem = g_strndup(name, strlen(name) - strlen(suffix));
	g_autofree char *plain = ask_helper(stem);
	if (!plain)
		return g_strdup(name);
	vp_text_defuse(plain, strlen(plain));
	return g_strconcat(plain, suffix, NULL);
}

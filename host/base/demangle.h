/* Turns the mangled names of C++, Rust, D, Ada, Java and OCaml into the form that perf shows. */
#pragma once

#include <stdbool.h>

/* Returns a name, without parameters except in Java and D, which the caller frees with g_free(). An
 * ending of "@plt" is kept. A name that is not mangled, or cannot be demangled, is copied as it is.
 * Any thread may call this, with any name from a guest. */
char *vp_demangle(const char *name);
/* Returns true if some builds of perf would leave a name mangled, or lose its ending. */
bool vp_demangle_is_beyond_perf(const char *name);

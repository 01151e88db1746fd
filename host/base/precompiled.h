/* With -Dprecompile=true, the compiler parses these once and not for each file of the host. */
#include <glib.h>
#include <inttypes.h>

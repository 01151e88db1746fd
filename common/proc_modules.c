#include "common/proc_modules.h"

#include "common/text.h"

#include <stdlib.h>

#define MAX_WORDS 16

/* A line is "NAME SIZE USERS DEPENDENTS Live 0xADDRESS [TAINT]". The fields are counted back from
 * the state, because a password prompt may precede the first line. */
static bool parse_line(char *line, struct vp_kernel_part *module)
{
	char *words[MAX_WORDS];
	size_t count = vp_text_split(line, words, MAX_WORDS);
	for (size_t state = 4; state + 1 < count; state++) {
		if (strcmp(words[state], "Live") != 0)
			continue;
		*module = (struct vp_kernel_part){ .name = words[state - 4],
						   .size = strtoull(words[state - 3], NULL, 10),
						   .start = strtoull(words[state + 1], NULL, 16) };
		return true;
	}
	return false;
}

bool vp_proc_modules_next(char **text, struct vp_kernel_part *module)
{
	while (*text)
		if (parse_line(strsep(text, "\r\n"), module))
			return true;
	return false;
}

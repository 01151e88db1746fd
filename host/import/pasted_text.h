/* Undoes what terminals, ssh and editors do to a text file. */
#pragma once

#include "host/base/base.h"

/* Leaves UTF-8 with "\n" line ends, plain spaces, and no NULs or escape sequences. */
void vp_text_normalise(struct vp_buffer *text);

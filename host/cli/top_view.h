/* What `top` shows on its screen, and what its keys do. */
#pragma once

#include "host/report/overview.h"

enum vp_view_action {
	VP_VIEW_GO_ON,
	VP_VIEW_SAVE,
	VP_VIEW_QUIT,
};

struct vp_view;

/* The watch is borrowed. The caller owns the result. */
struct vp_view *vp_view_new(struct vp_watch *watch, struct vp_order order);
void vp_view_free(struct vp_view *v);
/* Takes a key, and says what is left for the caller to do. */
enum vp_view_action vp_view_key(struct vp_view *v, int key);
/* Draws the screen from what the watch knows now. */
void vp_view_draw(struct vp_view *v);
/* Appends the line that says which time an interval covers. */
void vp_view_format_title(const struct vp_interval *interval, GString *out);

/* The terminal as a whole screen, through ncurses. However the program ends, short of SIGKILL, the
 * terminal is left as it was. */
#pragma once

#include "host/base/base.h"

enum vp_style {
	VP_STYLE_PLAIN,
	VP_STYLE_TITLE,
	VP_STYLE_HEADING,
	VP_STYLE_CHOSEN,
	VP_STYLE_ALERT,
};

/* Other keys are their characters. */
enum vp_key {
	VP_KEY_NONE = 0,
	VP_KEY_ENTER = '\n',
	VP_KEY_ESCAPE = 27,
	VP_KEY_BACKSPACE = 256,
	VP_KEY_UP,
	VP_KEY_DOWN,
	VP_KEY_LEFT,
	VP_KEY_RIGHT,
	VP_KEY_PAGE_UP,
	VP_KEY_PAGE_DOWN,
	VP_KEY_HOME,
	VP_KEY_END,
	VP_KEY_HELP,
	VP_KEY_RESIZE, /* also stands for any key that means nothing */
};

struct vp_box {
	int top, left, height, width;
};

/* Takes the terminal over. Returns false if there is none that can show a screen. Diagnostics are
 * then kept for vp_screen_message(). */
bool vp_screen_open(void);
/* Gives the terminal back, and prints the diagnostics that have come. */
void vp_screen_close(void);

/* Returns the next key without waiting, or VP_KEY_NONE. */
int vp_screen_key(void);
/* Starts a blank screen, and returns its box. */
struct vp_box vp_screen_begin(void);
/* Puts the first line of printable text at the top of a box, cut to its width, and takes that line
 * off the box. Returns the next line of the text. */
const char *vp_screen_put(struct vp_box *box, enum vp_style style, const char *text);
/* Does the same for a sentence, over as many lines as it takes. */
void vp_screen_wrap(struct vp_box *box, enum vp_style style, const char *text);
/* Shows what has been put. */
void vp_screen_end(void);
/* Returns the last diagnostic while it is recent, or NULL. The caller frees it. */
char *vp_screen_message(void);

#include "host/cli/screen.h"

#include "host/cli/console.h"

#include <curses.h>
#include <locale.h>
#include <signal.h>
#include <wchar.h>

#define MESSAGE_SHOWN (8 * VP_SECOND)
#define MESSAGES_KEPT 50
#define ESCAPE_DELAY_MS 50

struct screen_message {
	enum vp_diagnostic_kind kind;
	uint64_t time;
	char text[];
};

static struct {
	SCREEN *terminal;
	int styles[VP_STYLE_ALERT + 1];
	GMutex lock;
	GQueue messages;
} screen;

static const int fatal_signals[] = { SIGQUIT, SIGILL,  SIGTRAP, SIGABRT, SIGBUS, SIGFPE,
				     SIGSEGV, SIGUSR1, SIGUSR2, SIGALRM, SIGXCPU };

static void keep_diagnostic(const struct vp_diagnostic *d, void *unused)
{
	(void)unused;
	if (d->kind > VP_DIAGNOSTIC_NOTE)
		return;
	g_autofree char *text =
		g_strconcat(d->subject ? d->subject : "", d->subject ? ": " : "", d->text, NULL);
	struct screen_message *message = g_malloc(sizeof(*message) + strlen(text) + 1);
	message->kind = d->kind;
	message->time = vp_now();
	g_strlcpy(message->text, text, strlen(text) + 1);
	g_mutex_lock(&screen.lock);
	g_queue_push_tail(&screen.messages, message);
	if (screen.messages.length > MESSAGES_KEPT)
		g_free(g_queue_pop_head(&screen.messages));
	g_mutex_unlock(&screen.lock);
}

char *vp_screen_message(void)
{
	G_GNUC_UNUSED g_autoptr(GMutexLocker) locked = g_mutex_locker_new(&screen.lock);
	const struct screen_message *last = g_queue_peek_tail(&screen.messages);
	return last && vp_now() < last->time + MESSAGE_SHOWN ? g_strdup(last->text) : NULL;
}

/* ncurses ends in the same way on the signals that it handles itself. */
static void restore_and_die(int signal_number)
{
	endwin(); /* NOLINT */
	raise(signal_number);
}

static void handle_fatal_signals(void (*handler)(int))
{
	const struct sigaction action = { .sa_handler = handler, .sa_flags = (int)SA_RESETHAND };
	for (size_t i = 0; i < VP_COUNT(fatal_signals); i++)
		sigaction(fatal_signals[i], &action, NULL);
}

static void choose_styles(void)
{
	screen.styles[VP_STYLE_TITLE] = screen.styles[VP_STYLE_HEADING] = A_BOLD;
	screen.styles[VP_STYLE_CHOSEN] = A_REVERSE;
	screen.styles[VP_STYLE_ALERT] = A_BOLD;
	const char *no_color = g_getenv("NO_COLOR");
	if ((no_color && no_color[0]) || !has_colors() || start_color() == ERR ||
	    use_default_colors() == ERR)
		return;
	init_pair(1, COLOR_CYAN, -1);
	init_pair(2, COLOR_YELLOW, -1);
	screen.styles[VP_STYLE_HEADING] = (int)(A_BOLD | COLOR_PAIR(1));
	screen.styles[VP_STYLE_ALERT] = (int)COLOR_PAIR(2);
}

bool vp_screen_open(void)
{
	if (!isatty(STDIN_FILENO) || !isatty(STDOUT_FILENO) || !g_strcmp0(g_getenv("TERM"), "dumb"))
		return false;
	setlocale(LC_CTYPE, "");
	/* An exported LINES or COLUMNS would fix the size for good. */
	g_unsetenv("LINES");
	g_unsetenv("COLUMNS");
	screen.terminal = newterm(NULL, stdout, stdin);
	if (!screen.terminal)
		return false;
	handle_fatal_signals(restore_and_die);
	cbreak();
	noecho();
	curs_set(0);
	keypad(stdscr, TRUE);
	nodelay(stdscr, TRUE);
	set_escdelay(ESCAPE_DELAY_MS);
	choose_styles();
	vp_diagnostic_set_handler(keep_diagnostic, NULL);
	return true;
}

void vp_screen_close(void)
{
	endwin();
	handle_fatal_signals(SIG_DFL);
	signal(SIGTSTP, SIG_DFL);
	delscreen(g_steal_pointer(&screen.terminal));
	vp_console_open();
	for (struct screen_message *message; (message = g_queue_pop_head(&screen.messages));
	     g_free(message))
		vp_diagnose(message->kind, NULL, "%s", message->text);
}

int vp_screen_key(void)
{
	static const int keys[][2] = {
		{ ERR, VP_KEY_NONE },
		{ KEY_ENTER, VP_KEY_ENTER },
		{ KEY_BACKSPACE, VP_KEY_BACKSPACE },
		{ '\b', VP_KEY_BACKSPACE },
		{ 127, VP_KEY_BACKSPACE },
		{ KEY_UP, VP_KEY_UP },
		{ KEY_DOWN, VP_KEY_DOWN },
		{ KEY_LEFT, VP_KEY_LEFT },
		{ KEY_RIGHT, VP_KEY_RIGHT },
		{ KEY_PPAGE, VP_KEY_PAGE_UP },
		{ KEY_NPAGE, VP_KEY_PAGE_DOWN },
		{ KEY_HOME, VP_KEY_HOME },
		{ KEY_END, VP_KEY_END },
		{ KEY_F(1), VP_KEY_HELP },
	};
	int key = getch();
	for (size_t i = 0; i < VP_COUNT(keys); i++)
		if (key == keys[i][0])
			return keys[i][1];
	return key > 0 && key <= UINT8_MAX ? key : VP_KEY_RESIZE;
}

struct vp_box vp_screen_begin(void)
{
	erase();
	return (struct vp_box){ 0, 0, LINES, COLS };
}

/* What the locale cannot show becomes '?', so that every column is where it was counted. */
static int put_characters(const char *text, const char *end, int width)
{
	int used = 0;
	for (; text < end; text = g_utf8_next_char(text)) {
		wchar_t character = (wchar_t)g_utf8_get_char(text);
		character = wcwidth(character) > 0 ? character : L'?';
		if (used + wcwidth(character) > width)
			break;
		addnwstr(&character, 1);
		used += wcwidth(character);
	}
	return used;
}

const char *vp_screen_put(struct vp_box *box, enum vp_style style, const char *text)
{
	const char *end = strchrnul(text, '\n');
	if (box->height > 0) {
		move(box->top++, box->left);
		box->height--;
		attrset(screen.styles[style]);
		for (int used = put_characters(text, end, box->width); used < box->width; used++)
			addch(' ');
	}
	return *end ? end + 1 : end;
}

void vp_screen_wrap(struct vp_box *box, enum vp_style style, const char *text)
{
	while (box->height > 0 && box->width > 0 && text[0]) {
		size_t len = strlen(text);
		if (g_utf8_strlen(text, -1) > box->width) {
			const char *limit = g_utf8_offset_to_pointer(text, box->width);
			const char *space = memrchr(text, ' ', (size_t)(limit - text) + 1);
			len = (size_t)((space ? space + 1 : limit) - text);
		}
		g_autofree char *line = g_strndup(text, len);
		vp_screen_put(box, style, line);
		text += len;
	}
}

void vp_screen_end(void)
{
	refresh();
}

#include "screen.h"

#include <poll.h>
#include <signal.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/signalfd.h>
#include <termios.h>
#include <unistd.h>

#include "../common/tool.h"

/* The second screen, on which long lines do not wrap. */
#define ENTER "\033[?1049h\033[?7l"
#define LEAVE "\033[?7h\033[?1049l"
#define HOME "\033[H"
#define CLEAR_LINE "\033[K"
#define CLEAR_REST "\033[J"

static struct termios original;
static bool has_keys, entered;

static void enter(void)
{
	struct termios keys = original;

	keys.c_lflag &= ~(tcflag_t)(ICANON | ECHO);
	if (has_keys)
		tcsetattr(STDIN_FILENO, TCSANOW, &keys);
	fputs(ENTER, stdout);
	entered = true;
}

static void leave(void)
{
	if (entered && has_keys)
		tcsetattr(STDIN_FILENO, TCSANOW, &original);
	fputs(entered ? LEAVE : "", stdout);
	fflush(stdout);
	entered = false;
}

static void redraw(void (*draw)(FILE *, void *), void *argument)
{
	struct winsize size = { 0 };
	char *text, *rest;
	size_t length;
	FILE *memory = sl_must(open_memstream(&text, &length));

	draw(memory, argument);
	if (fclose(memory))
		sl_die("out of memory");
	ioctl(STDOUT_FILENO, TIOCGWINSZ, &size);
	fputs(HOME, stdout);
	rest = text;
	for (int row = 1; rest && *rest && row != size.ws_row; row++)
		printf(CLEAR_LINE "%s\n", strsep(&rest, "\n"));
	printf(CLEAR_REST "%sq quits.", rest && *rest ? "--once shows the rest; " : "");
	fflush(stdout);
	free(text);
}

/* Returns whether to go on. */
static bool await(int signals, int milliseconds)
{
	struct pollfd events[] = { { signals, POLLIN, 0 },
		                   { has_keys ? STDIN_FILENO : -1, POLLIN, 0 } };
	struct signalfd_siginfo info;
	char key;

	poll(events, SL_LENGTH(events), milliseconds);
	if (events[1].revents && (read(STDIN_FILENO, &key, 1) != 1 || key == 'q' || key == 'Q'))
		return false;
	if (read(signals, &info, sizeof(info)) != sizeof(info) || info.ssi_signo == SIGWINCH)
		return true;
	if (info.ssi_signo != SIGTSTP)
		return false;
	leave();
	raise(SIGSTOP);
	enter();
	return true;
}

void sl_watch_screen(void (*draw)(FILE *file, void *argument), void *argument, int milliseconds)
{
	static const int handled[] = { SIGINT, SIGQUIT, SIGTERM, SIGHUP, SIGTSTP, SIGWINCH };
	sigset_t set;
	int signals;

	while (!isatty(STDOUT_FILENO)) {
		draw(stdout, argument);
		if (putchar('\n') == EOF || fflush(stdout))
			sl_die("cannot write: %m");
		poll(NULL, 0, milliseconds);
	}
	sigemptyset(&set);
	for (size_t i = 0; i < SL_LENGTH(handled); i++)
		sigaddset(&set, handled[i]);
	sigprocmask(SIG_BLOCK, &set, NULL);
	signals = signalfd(-1, &set, SFD_CLOEXEC | SFD_NONBLOCK);
	if (signals < 0)
		sl_die("cannot watch for signals: %m");
	has_keys = !tcgetattr(STDIN_FILENO, &original);
	atexit(leave);
	enter();
	do
		redraw(draw, argument);
	while (await(signals, milliseconds));
}

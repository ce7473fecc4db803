#include "control.h"

#include <errno.h>
#include <poll.h>
#include <stdio.h>
#include <sys/socket.h>
#include <unistd.h>

#include "../common/tcp.h"
#include "../common/tool.h"

/* A server that was started at the same moment may not be listening yet. */
enum {
	CONNECT_TRIES = 50,
	RETRY_MICROSECONDS = 100000
};

int sl_control_accept(const char *address, const char *port)
{
	const char *why;
	const int listener = sl_tcp_listen_on(address, port, &why);
	int sock;

	if (listener < 0)
		sl_die("cannot listen on port %s: %s; choose another with --port", port, why);
	fprintf(stderr, "%s: waiting for a client on port %s\n", sl_tool_name, port);
	sock = accept4(listener, NULL, NULL, SOCK_CLOEXEC);
	if (sock < 0)
		sl_die("cannot accept a client: %m");
	close(listener);
	return sock;
}

int sl_control_connect(const char *host, const char *port)
{
	const char *why;
	int sock;

	for (int tries = 1; (sock = sl_tcp_connect_to(host, port, &why)) < 0; tries++) {
		if (errno != ECONNREFUSED || tries == CONNECT_TRIES)
			sl_die("cannot reach %s on port %s: %s; start 'sluice-perf --listen' there",
			       host, port, why);
		usleep(RETRY_MICROSECONDS);
	}
	return sock;
}

static noreturn void lost(void)
{
	sl_die("the other side has gone; see its output for the cause");
}

void sl_control_send(int sock, const void *data, size_t length)
{
	if (send(sock, data, length, MSG_NOSIGNAL) != (ssize_t)length)
		lost();
}

void sl_control_receive(int sock, void *data, size_t length)
{
	if (recv(sock, data, length, MSG_WAITALL) != (ssize_t)length)
		lost();
}

void sl_control_check(int sock)
{
	struct pollfd hang_up = { .fd = sock, .events = POLLRDHUP };

	if (poll(&hang_up, 1, 0) > 0)
		lost();
}

#include "control.h"

#include <errno.h>
#include <netdb.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <stdio.h>
#include <sys/socket.h>
#include <unistd.h>

#include "../common/tool.h"

/* A server that was started at the same moment may not be listening yet. */
enum {
	CONNECT_TRIES = 50,
	RETRY_MICROSECONDS = 100000
};

static struct addrinfo *resolve(const char *host, const char *port)
{
	const struct addrinfo hints = { .ai_socktype = SOCK_STREAM, .ai_flags = AI_PASSIVE };
	struct addrinfo *list;
	const int error = getaddrinfo(host, port, &hints, &list);

	if (error)
		sl_die("cannot resolve %s: %s", host ? host : "this host", gai_strerror(error));
	return list;
}

static void set_option(int sock, int level, int name, int value)
{
	setsockopt(sock, level, name, &value, sizeof(value));
}

static bool start_listening(int sock, const struct addrinfo *address)
{
	set_option(sock, SOL_SOCKET, SO_REUSEADDR, 1);
	set_option(sock, IPPROTO_IPV6, IPV6_V6ONLY, 0);
	return !bind(sock, address->ai_addr, address->ai_addrlen) && !listen(sock, 1);
}

/* Returns a socket on the first address of @family that works, or -1 with errno set. */
static int open_first(const struct addrinfo *list, int family, bool listening)
{
	for (const struct addrinfo *at = list; at; at = at->ai_next) {
		int sock, error;

		if (family != AF_UNSPEC && at->ai_family != family)
			continue;
		sock = socket(at->ai_family, SOCK_STREAM | SOCK_CLOEXEC, 0);
		if (sock < 0)
			continue;
		set_option(sock, IPPROTO_TCP, TCP_NODELAY, 1);
		if (listening ? start_listening(sock, at)
		              : !connect(sock, at->ai_addr, at->ai_addrlen))
			return sock;
		error = errno;
		close(sock);
		errno = error;
	}
	return -1;
}

int sl_control_accept(const char *address, const char *port)
{
	struct addrinfo *list = resolve(address, port);
	/* An IPv6 socket serves both families. */
	int listener = open_first(list, AF_INET6, true), sock;

	if (listener < 0)
		listener = open_first(list, AF_INET, true);
	if (listener < 0)
		sl_die("cannot listen on port %s: %m; choose another with --port", port);
	freeaddrinfo(list);
	fprintf(stderr, "%s: waiting for a client on port %s\n", sl_tool_name, port);
	sock = accept4(listener, NULL, NULL, SOCK_CLOEXEC);
	if (sock < 0)
		sl_die("cannot accept a client: %m");
	close(listener);
	return sock;
}

int sl_control_connect(const char *host, const char *port)
{
	struct addrinfo *list = resolve(host, port);
	int sock;

	for (int tries = 1; (sock = open_first(list, AF_UNSPEC, false)) < 0; tries++) {
		if (errno != ECONNREFUSED || tries == CONNECT_TRIES)
			sl_die("cannot reach %s on port %s: %m; start 'sluice-perf --listen' there",
			       host, port);
		usleep(RETRY_MICROSECONDS);
	}
	freeaddrinfo(list);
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

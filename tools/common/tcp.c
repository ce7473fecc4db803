#include "tcp.h"

#include <errno.h>
#include <netdb.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <stdbool.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

/* NULL, with the cause in *@why. */
static struct addrinfo *resolve(const char *host, const char *port, const char **why)
{
	const struct addrinfo hints = { .ai_socktype = SOCK_STREAM, .ai_flags = AI_PASSIVE };
	struct addrinfo *list;
	const int error = getaddrinfo(host, port, &hints, &list);

	if (!error)
		return list;
	*why = gai_strerror(error);
	errno = EHOSTUNREACH;
	return NULL;
}

static void set_option(int sock, int level, int name, int value)
{
	setsockopt(sock, level, name, &value, sizeof(value));
}

static bool start_listening(int sock, const struct addrinfo *address)
{
	set_option(sock, SOL_SOCKET, SO_REUSEADDR, 1);
	set_option(sock, IPPROTO_IPV6, IPV6_V6ONLY, 0);
	return !bind(sock, address->ai_addr, address->ai_addrlen) && !listen(sock, SOMAXCONN);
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

static int open_socket(const char *host, const char *port, bool listening, const char **why)
{
	struct addrinfo *list = resolve(host, port, why);
	/* An IPv6 socket serves both families. */
	int sock = listening ? open_first(list, AF_INET6, true) : -1;

	if (sock < 0)
		sock = open_first(list, listening ? AF_INET : AF_UNSPEC, listening);
	if (list) {
		*why = strerror(errno);
		freeaddrinfo(list);
	}
	return sock;
}

int sl_tcp_listen_on(const char *address, const char *port, const char **why)
{
	return open_socket(address, port, true, why);
}

int sl_tcp_connect_to(const char *host, const char *port, const char **why)
{
	return open_socket(host, port, false, why);
}

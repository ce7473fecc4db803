/* calls.c: TCP's calls on Linux. */
#include "device/tcp/calls.h"

#include <errno.h>
#include <fcntl.h>
#include <ifaddrs.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <unistd.h>

union address {
	struct sockaddr any;
	struct sockaddr_in v4;
	struct sockaddr_in6 v6;
};

static int or_errno(int result)
{
	return result < 0 ? -errno : result;
}

/* A forked child that kept our sockets would make a dead rank look like a stopped one, and a closed
 * connection look open. So in the child each becomes another file, under its old number. */

static pthread_mutex_t sockets_lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_once_t forks_watched = PTHREAD_ONCE_INIT;
static bool *is_ours;
static size_t known;

static void before_fork(void)
{
	pthread_mutex_lock(&sockets_lock);
}

static void after_fork(void)
{
	pthread_mutex_unlock(&sockets_lock);
}

static void disown_sockets(void)
{
	int blank = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);

	for (size_t fd = 0; fd < known; fd++)
		if (is_ours[fd])
			dup3(blank, (int)fd, O_CLOEXEC);
	close(blank);
	after_fork();
}

static void watch_forks(void)
{
	pthread_atfork(before_fork, after_fork, disown_sockets);
}

/* With a family of 0, the socket is accepted from `listener`. */
static int new_socket(int family, int listener)
{
	const int flags = SOCK_NONBLOCK | SOCK_CLOEXEC;
	int fd;

	pthread_once(&forks_watched, watch_forks);
	pthread_mutex_lock(&sockets_lock);
	fd = or_errno(family ? socket(family, SOCK_STREAM | flags, 0)
	                     : accept4(listener, NULL, NULL, flags));
	if (fd >= 0 && (size_t)fd >= known) {
		size_t count = 2 * (size_t)fd + 1;
		bool *more = realloc(is_ours, count);

		if (more) {
			memset(more + known, 0, count - known);
			is_ours = more;
			known = count;
		} else {
			close(fd);
			fd = -ENOMEM;
		}
	}
	if (fd >= 0)
		is_ours[fd] = true;
	pthread_mutex_unlock(&sockets_lock);
	return fd;
}

static void linux_close(int fd)
{
	pthread_mutex_lock(&sockets_lock);
	is_ours[fd] = false;
	close(fd);
	pthread_mutex_unlock(&sockets_lock);
}

static bool read_address(const struct sockaddr *from, struct sl_ip *ip)
{
	union address address;

	if (!from || (from->sa_family != AF_INET && from->sa_family != AF_INET6))
		return false;
	memcpy(&address, from,
	       from->sa_family == AF_INET ? sizeof(address.v4) : sizeof(address.v6));
	if (from->sa_family == AF_INET) {
		*ip = sl_ip_from_v4(&address.v4.sin_addr);
		return ntohl(address.v4.sin_addr.s_addr) >> 16 != (169 << 8 | 254);
	}
	memcpy(ip->bytes, &address.v6.sin6_addr, sizeof(ip->bytes));
	return !IN6_IS_ADDR_LINKLOCAL(&address.v6.sin6_addr);
}

/* A line of the kernel's table starts with an interface and a destination. */
static bool routes_out(const char *routes, const char *name, int length)
{
	char line[64];

	snprintf(line, sizeof(line), "\n%.*s\t00000000\t", length, name);
	return strstr(routes, line);
}

static void describe(const struct ifaddrs *entry, const char *routes,
                     struct sl_tcp_interface *interface)
{
	int length = (int)strcspn(entry->ifa_name, ":");
	char path[128], speed[16];

	snprintf(interface->name, sizeof(interface->name), "%s", entry->ifa_name);
	interface->loopback = entry->ifa_flags & IFF_LOOPBACK;
	snprintf(path, sizeof(path), "/sys/class/net/%.*s/device/infiniband", length,
	         entry->ifa_name);
	interface->rdma = !access(path, F_OK);
	snprintf(path, sizeof(path), "/sys/class/net/%.*s/speed", length, entry->ifa_name);
	interface->routes_out = routes_out(routes, entry->ifa_name, length);
	interface->speed = 0;
	if (sl_linux.read_file(&sl_linux, path, speed, sizeof(speed)) && speed[0] != '-')
		interface->speed = (uint32_t)strtoul(speed, NULL, 10);
}

static int linux_interfaces(struct sl_tcp_interface *found, unsigned capacity)
{
	struct ifaddrs *list;
	char routes[4096] = "";
	unsigned count = 0;

	sl_linux.read_file(&sl_linux, "/proc/net/route", routes, sizeof(routes));
	if (getifaddrs(&list))
		return -errno;
	for (const struct ifaddrs *entry = list; entry && count < capacity; entry = entry->ifa_next)
		if (entry->ifa_flags & IFF_RUNNING &&
		    read_address(entry->ifa_addr, &found[count].ip))
			describe(entry, routes, &found[count++]);
	freeifaddrs(list);
	return (int)count;
}

static uint64_t linux_descriptor_limit(void)
{
	struct rlimit limit = { 0 };

	getrlimit(RLIMIT_NOFILE, &limit);
	return limit.rlim_cur;
}

static void set_option(int fd, int level, int name, int value)
{
	setsockopt(fd, level, name, &value, sizeof(value));
}

static int open_socket(const struct sl_ip *ip, uint16_t port, uint64_t timeout,
                       union address *address)
{
	int period = (int)SL_MAX(timeout / 3 / SL_SECOND, 1), fd;

	if (sl_ip_is_v4(ip)) {
		address->v4 =
			(struct sockaddr_in){ .sin_family = AF_INET, .sin_port = htons(port) };
		memcpy(&address->v4.sin_addr, ip->bytes + 12, sizeof(address->v4.sin_addr));
	} else {
		address->v6 =
			(struct sockaddr_in6){ .sin6_family = AF_INET6, .sin6_port = htons(port) };
		memcpy(&address->v6.sin6_addr, ip->bytes, sizeof(ip->bytes));
	}
	fd = new_socket(address->any.sa_family, -1);
	if (fd < 0)
		return fd;
	set_option(fd, IPPROTO_TCP, TCP_NODELAY, 1);
	set_option(fd, IPPROTO_TCP, TCP_USER_TIMEOUT, (int)(timeout / SL_MILLISECOND));
	set_option(fd, IPPROTO_TCP, TCP_KEEPIDLE, period);
	set_option(fd, IPPROTO_TCP, TCP_KEEPINTVL, 1);
	set_option(fd, SOL_SOCKET, SO_KEEPALIVE, 1);
	return fd;
}

static int abandon(int fd)
{
	int error = -errno;

	linux_close(fd);
	return error;
}

static int linux_listen(int fd)
{
	return or_errno(listen(fd, SOMAXCONN));
}

static int linux_bind(const struct sl_ip *ip, uint16_t *port, uint64_t timeout, bool listening)
{
	union address address = { 0 };
	socklen_t size = sizeof(address);
	int fd = open_socket(ip, *port, timeout, &address);

	if (fd < 0)
		return fd;
	/* Two such sockets may share a port until one listens. */
	set_option(fd, SOL_SOCKET, SO_REUSEADDR, listening && *port);
	/* The kernel keeps a caller that says nothing to itself. */
	set_option(fd, IPPROTO_TCP, TCP_DEFER_ACCEPT, (int)(timeout / SL_SECOND));
	if (bind(fd, &address.any, size) || (listening && linux_listen(fd)) ||
	    getsockname(fd, &address.any, &size))
		return abandon(fd);
	*port = ntohs(sl_ip_is_v4(ip) ? address.v4.sin_port : address.v6.sin6_port);
	return fd;
}

static int linux_accept(int listener)
{
	return new_socket(0, listener);
}

static int linux_dial(const struct sl_ip *ip, uint16_t port, uint64_t timeout)
{
	union address address = { 0 };
	int fd = open_socket(ip, port, timeout, &address);

	if (fd >= 0 && connect(fd, &address.any, sizeof(address)) && errno != EINPROGRESS)
		return abandon(fd);
	return fd;
}

static ssize_t moved(ssize_t result)
{
	return result > 0 ? result : result ? -errno : -EPIPE;
}

/* With one piece, the kernel need not copy a list. */
static ssize_t linux_send(int fd, const struct iovec *pieces, unsigned count)
{
	struct msghdr message = { .msg_iov = (struct iovec *)pieces, .msg_iovlen = count };

	return moved(count == 1 ? send(fd, pieces->iov_base, pieces->iov_len, MSG_NOSIGNAL)
	                        : sendmsg(fd, &message, MSG_NOSIGNAL));
}

static ssize_t linux_receive(int fd, const struct iovec *pieces, unsigned count)
{
	struct msghdr message = { .msg_iov = (struct iovec *)pieces, .msg_iovlen = count };

	return moved(count == 1 ? recv(fd, pieces->iov_base, pieces->iov_len, 0)
	                        : recvmsg(fd, &message, 0));
}

static void linux_await_room(int poller, int fd, uint64_t token, bool on)
{
	struct epoll_event event = { .events = EPOLLIN | (on ? EPOLLOUT : 0), .data.u64 = token };

	epoll_ctl(poller, EPOLL_CTL_MOD, fd, &event);
}

static uint64_t linux_silence(int fd)
{
	struct tcp_info info = { 0 };

	getsockopt(fd, IPPROTO_TCP, TCP_INFO, &info, &(socklen_t){ sizeof(info) });
	return SL_MIN(info.tcpi_last_ack_recv, info.tcpi_last_data_recv) * SL_MILLISECOND;
}

const struct sl_tcp_calls sl_tcp_linux = {
	.interfaces = linux_interfaces,
	.descriptor_limit = linux_descriptor_limit,
	.bind = linux_bind,
	.listen = linux_listen,
	.accept = linux_accept,
	.dial = linux_dial,
	.send = linux_send,
	.receive = linux_receive,
	.await_room = linux_await_room,
	.silence = linux_silence,
	.close = linux_close,
};

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "fabric/fabric.h"
#include "network/network.h"
#include "world/descriptor.h"

#define LATENCY (3 * SL_MICROSECOND)
#define FIRST_FREE_PORT 32768
/* A connection that holds so much has filled its receiver's kernel. */
#define RECEIVE_BUFFER (64 * SL_KIB)

struct socket {
	struct sim_resource resource;
	struct sl_list node, queued, backlog;
	struct sim_process *process;
	int fd; /* -1 in a listener's backlog */
	enum {
		BOUND,
		LISTENING,
		DIALLING,
		CONNECTED
	} state;
	struct sl_ip ip; /* bound or dialled */
	uint16_t port;
	uint64_t timeout, since;
	struct socket *peer; /* NULL once that is closed */
	unsigned peer_host;
	struct sim_timer timer;
	/* What the peer has written; the first `arrived` bytes can be read. */
	uint8_t *bytes;
	size_t length, arrived;
	bool ended, wants_room;
	unsigned writes;
	int error;
};

struct sim_network sim_network;
static struct sl_list sockets = { &sockets, &sockets };
static uint16_t last_port;

/* NOLINTBEGIN(bugprone-macro-parentheses): the argument is a name being declared. */
#define each_socket(socket)                                                       \
	for (struct socket *socket = SL_OWNER(sockets.next, struct socket, node); \
	     &socket->node != &sockets; socket = SL_OWNER(socket->node.next, struct socket, node))
/* NOLINTEND(bugprone-macro-parentheses) */

void sim_network_reset(void)
{
	sim_require(sl_list_empty(&sockets), "a socket has outlived its run");
	sim_network = (struct sim_network){ .window = SL_MIB, .descriptor_limit = 1024 };
	last_port = FIRST_FREE_PORT;
}

static unsigned host_of(const struct sim_process *process)
{
	return process->host->number;
}

static int interfaces(struct sl_tcp_interface *found, SL_UNUSED unsigned capacity)
{
	unsigned host = host_of(sim.process),
		 has = host < SIM_NETWORK_HOSTS ? sim_network.interfaces[host] : 0;
	uint8_t last = (uint8_t)(host + 1);
	int count = 0;

	if (has & SIM_DOCKER)
		found[count++] = (struct sl_tcp_interface){
			"vnet0", sl_ip_from_v4((uint8_t[]){ 172, 17, 0, 1 }), .speed = 10000
		};
	if (has & SIM_IPV6)
		found[count++] = (struct sl_tcp_interface){
			"eth0", { { 0xfd, [15] = last } }, .speed = 1000, .routes_out = true
		};
	if (has & SIM_ETHERNET)
		found[count++] =
			(struct sl_tcp_interface){ "eth0",
			                           sl_ip_from_v4((uint8_t[]){ 10, 0, 0, last }),
			                           .speed = 1000, .routes_out = true };
	if (has & SIM_DEAD_END)
		found[count++] = (struct sl_tcp_interface){
			"eth1", sl_ip_from_v4((uint8_t[]){ 10, 9, 0, last }), .speed = 25000
		};
	return count;
}

static uint64_t descriptor_limit(void)
{
	return sim_network.descriptor_limit;
}

/* The host at which a call from `from` arrives, or -1. */
static int route(unsigned from, const struct sl_ip *ip)
{
	unsigned to = ip->bytes[12] == 172 ? from : ip->bytes[15] - 1U;

	if (to != from && (to >= SIM_NETWORK_HOSTS || ip->bytes[13] == 9 ||
	                   sim_network.interfaces[to] & SIM_FIREWALL))
		return -1;
	return (int)to;
}

static uint64_t stall_left(unsigned one, unsigned other)
{
	uint64_t until = SL_MAX(sim_network.stalled_until[one], sim_network.stalled_until[other]);

	return one != other && until > sim.now ? until - sim.now : 0;
}

static size_t room_of(const struct socket *socket)
{
	return socket->peer ? sim_network.window - socket->peer->length : sim_network.window;
}

static void show(struct socket *socket)
{
	if (socket->fd < 0)
		return;
	if (socket->error || socket->arrived || socket->ended || !sl_list_empty(&socket->backlog) ||
	    (socket->wants_room && socket->state == CONNECTED && room_of(socket))) {
		sim_descriptor_raise(socket->fd);
		sim_stir(socket->process);
	} else {
		sim_descriptor_lower(socket->fd);
	}
}

static void soon(struct socket *socket)
{
	sim_timer_set(&socket->timer, LATENCY + sim_spread(sim_network.jitter));
}

static size_t some_of(size_t length)
{
	return length > 1 && sim_one_in(sim_network.short_odds) ? 1 + sim_spread(length - 2)
	                                                        : length;
}

static void part(struct socket *socket)
{
	if (socket->peer) {
		socket->peer->peer = NULL;
		soon(socket->peer);
	}
	socket->peer = NULL;
}

static void fail(struct socket *socket, int error)
{
	socket->error = error;
	socket->length = socket->arrived;
	sim_timer_cancel(&socket->timer);
	part(socket);
	show(socket);
}

static void fire(struct sim_timer *timer);

static void destroy(struct sim_resource *resource)
{
	struct socket *socket = SL_OWNER(resource, struct socket, resource);

	sl_list_each_safe (node, &socket->backlog)
		destroy(&SL_OWNER(node, struct socket, queued)->resource);
	/* Closing with bytes unread resets the connection, and what was on its way is lost. */
	if (socket->peer && socket->arrived)
		socket->peer->length = socket->peer->arrived +
		                       sim_spread(socket->peer->length - socket->peer->arrived);
	part(socket);
	sim_timer_cancel(&socket->timer);
	sl_list_unlink(&socket->node);
	sl_list_unlink(&socket->queued);
	free(socket->bytes);
	free(socket);
}

static struct socket *create(struct sim_process *process, const struct sl_ip *ip, uint16_t port,
                             uint64_t timeout)
{
	struct socket *socket = sim_zalloc(sizeof(*socket));

	*socket = (struct socket){ .resource.close = destroy,
		                   .process = process,
		                   .fd = -1,
		                   .ip = *ip,
		                   .port = port,
		                   .timeout = timeout,
		                   .since = sim.now,
		                   .timer.fire = fire };
	sl_list_init_all(&socket->queued, &socket->backlog);
	sl_list_append(&sockets, &socket->node);
	return socket;
}

static int open_descriptor(struct socket *socket)
{
	socket->fd = sim_descriptor_open(socket->process);
	sim_descriptor_attach(socket->fd, &socket->resource);
	show(socket);
	return socket->fd;
}

static struct socket *bound_at(unsigned host, const struct sl_ip *ip, uint16_t port)
{
	each_socket(socket) if (socket->state <= LISTENING && host_of(socket->process) == host &&
	                        socket->port == port &&
	                        !memcmp(&socket->ip, ip, sizeof(*ip))) return socket;
	return NULL;
}

static void connect_to(struct socket *socket, struct socket *listener)
{
	struct socket *accepted =
		create(listener->process, &socket->ip, socket->port, listener->timeout);

	socket->state = accepted->state = CONNECTED;
	socket->peer = accepted;
	accepted->peer = socket;
	socket->peer_host = host_of(listener->process);
	accepted->peer_host = host_of(socket->process);
	sl_list_append(&listener->backlog, &accepted->queued);
	show(listener);
	show(socket);
}

static void continue_dialling(struct socket *socket)
{
	int host = route(host_of(socket->process), &socket->ip);
	struct socket *listener =
		host < 0 ? NULL : bound_at((unsigned)host, &socket->ip, socket->port);

	if (host < 0 || stall_left(host_of(socket->process), (unsigned)host)) {
		sim_tally(tcp_call_unanswered);
		if (sim.now - socket->since >= socket->timeout)
			fail(socket, -ETIMEDOUT);
		else
			sim_timer_set(&socket->timer, SL_SECOND);
	} else if (listener && listener->state == LISTENING) {
		connect_to(socket, listener);
	} else {
		fail(socket, -ECONNREFUSED);
	}
}

static void time_out(struct socket *socket)
{
	sim_tally(tcp_timed_out);
	fail(socket, -ETIMEDOUT);
}

static void fire(struct sim_timer *timer)
{
	struct socket *socket = SL_OWNER(timer, struct socket, timer);
	uint64_t stall;

	if (socket->state == DIALLING) {
		continue_dialling(socket);
		return;
	}
	if (socket->error)
		return;
	stall = stall_left(host_of(socket->process), socket->peer_host);
	if (stall && sim.now - socket->since >= socket->timeout) {
		time_out(socket);
	} else if (stall) {
		sim_timer_set(timer, SL_MIN(stall, socket->since + socket->timeout - sim.now));
	} else if (socket->arrived < socket->length) {
		socket->arrived += some_of(socket->length - socket->arrived);
		socket->since = sim.now;
		if (socket->arrived < socket->length || !socket->peer)
			soon(socket);
		else if (socket->length >= RECEIVE_BUFFER)
			sim_timer_set(timer, socket->timeout);
		show(socket);
	} else if (!socket->peer) {
		socket->ended = true;
		show(socket);
	} else if (socket->length >= RECEIVE_BUFFER && sim.now - socket->since >= socket->timeout) {
		time_out(socket->peer);
	}
}

void sim_network_stall(unsigned host, uint64_t duration)
{
	sim_trace("host %lu's TCP stalls for %lu ms", host, duration / SL_MILLISECOND);
	sim_tally(tcp_stalled);
	sim_network.stalled_until[host] =
		SL_MAX(sim_network.stalled_until[host], sim.now + duration);
	each_socket(socket)
	{
		if (socket->state == CONNECTED &&
		    (host_of(socket->process) == host || socket->peer_host == host)) {
			socket->since = sim.now;
			soon(socket);
		}
	}
}

void sim_network_break(const struct sim_process *process)
{
	struct socket *chosen = NULL;
	unsigned count = 0;

	each_socket(socket) if (socket->process == process && socket->peer && sim_one_in(++count))
		chosen = socket;
	if (!chosen)
		return;
	sim_trace("a connection of rank %lu is reset", process->number);
	sim_tally(tcp_reset);
	fail(chosen->peer, -ECONNRESET);
	fail(chosen, -ECONNRESET);
}

/* The calls. */

static struct socket *socket_of(int fd)
{
	return SL_OWNER(sim_descriptor_resource(fd), struct socket, resource);
}

static bool is_refused(void)
{
	return sim_refuses(sim.process, sim.process->refusal_odds);
}

static int bind_socket(const struct sl_ip *ip, uint16_t *port, uint64_t timeout, bool listening)
{
	struct socket *socket;

	if (is_refused())
		return -EMFILE;
	/* Few free ports, so that a call to another host's bridge finds a listener. */
	for (uint16_t free_port = FIRST_FREE_PORT; !*port; free_port++)
		if (!bound_at(host_of(sim.process), ip, free_port))
			*port = sim_one_in(4) ? (uint16_t)(++last_port + 100) : free_port;
	if (bound_at(host_of(sim.process), ip, *port))
		return -EADDRINUSE;
	socket = create(sim.process, ip, *port, timeout);
	socket->state = listening ? LISTENING : BOUND;
	return open_descriptor(socket);
}

static int listen_socket(int fd)
{
	socket_of(fd)->state = LISTENING;
	return 0;
}

static int accept_socket(int fd)
{
	struct socket *listener = socket_of(fd);
	struct sl_list *node;

	if (is_refused())
		return -EMFILE;
	node = sl_list_pop(&listener->backlog);
	show(listener);
	return node ? open_descriptor(SL_OWNER(node, struct socket, queued)) : -EAGAIN;
}

static int dial(const struct sl_ip *ip, uint16_t port, uint64_t timeout)
{
	struct socket *socket;

	if (is_refused())
		return -EMFILE;
	socket = create(sim.process, ip, port, timeout);
	socket->state = DIALLING;
	soon(socket);
	return open_descriptor(socket);
}

/* Copies up to `length` bytes, and stops at a piece that is not mapped. */
static ssize_t copy(uint8_t *bytes, const struct iovec *pieces, unsigned count, size_t length,
                    bool to_pieces)
{
	size_t done = 0;

	for (const struct iovec *piece = pieces; piece < pieces + count && done < length; piece++) {
		size_t step = SL_MIN(piece->iov_len, length - done);

		if (!sim_is_mapped(piece->iov_base, step))
			return done ? (ssize_t)done : -EFAULT;
		memcpy(to_pieces ? piece->iov_base : bytes + done,
		       to_pieces ? bytes + done : piece->iov_base, step);
		done += step;
	}
	return (ssize_t)done;
}

static size_t total_of(const struct iovec *pieces, unsigned count)
{
	size_t total = 0;

	for (unsigned i = 0; i < count; i++)
		total += pieces[i].iov_len;
	sim_require(total, "a socket is asked to move nothing");
	return total;
}

/* An error is told once, and the stream has then simply ended. */
static int take_error(struct socket *socket)
{
	int error = socket->error;

	socket->error = -EPIPE;
	return error;
}

static ssize_t send_bytes(int fd, const struct iovec *pieces, unsigned count)
{
	struct socket *socket = socket_of(fd), *peer = socket->peer;
	size_t total = total_of(pieces, count), length = SL_MIN(total, room_of(socket));
	ssize_t sent;

	if (socket->error)
		return take_error(socket);
	if (socket->state == DIALLING || !length)
		return -EAGAIN;
	if (!peer)
		return socket->ended ? -EPIPE : (ssize_t)length;
	/* The first writes find the kernel's buffer empty. */
	length = socket->writes++ < 2 ? length : some_of(length);
	sim.tallies.tcp_short_write += length < total;
	peer->bytes = realloc(peer->bytes, peer->length + length);
	sim_require(peer->bytes, "out of memory");
	sent = copy(peer->bytes + peer->length, pieces, count, length, false);
	if (sent < 0)
		return sent;
	if (sim_network.on_send)
		sim_network.on_send(socket->process, peer->bytes + peer->length, (size_t)sent);
	peer->length += (size_t)sent;
	soon(peer);
	show(socket);
	return sent;
}

static ssize_t receive_bytes(int fd, const struct iovec *pieces, unsigned count)
{
	struct socket *socket = socket_of(fd);
	size_t total = total_of(pieces, count), length = SL_MIN(total, socket->arrived);
	ssize_t taken;

	if (!length)
		return socket->error ? take_error(socket) : socket->ended ? -EPIPE : -EAGAIN;
	taken = copy(socket->bytes, pieces, count, some_of(length), true);
	if (taken < 0)
		return taken;
	sim.tallies.tcp_short_read += (size_t)taken < length;
	socket->arrived -= (size_t)taken;
	memmove(socket->bytes, socket->bytes + taken, socket->length -= (size_t)taken);
	socket->since = sim.now;
	show(socket);
	if (socket->peer && socket->peer->wants_room)
		show(socket->peer);
	return taken;
}

static void await_room(SL_UNUSED int poller, int fd, SL_UNUSED uint64_t token, bool on)
{
	socket_of(fd)->wants_room = on;
	show(socket_of(fd));
}

/* The other kernel answers while nothing stalls. */
static uint64_t silence(int fd)
{
	const struct socket *socket = socket_of(fd);

	return stall_left(host_of(socket->process), socket->peer_host) ? sim.now - socket->since
	                                                               : 0;
}

static void close_socket(int fd)
{
	sim_descriptor_close(socket_of(fd)->fd);
}

const struct sl_tcp_calls sim_tcp = {
	.interfaces = interfaces,
	.descriptor_limit = descriptor_limit,
	.bind = bind_socket,
	.listen = listen_socket,
	.accept = accept_socket,
	.dial = dial,
	.send = send_bytes,
	.receive = receive_bytes,
	.await_room = await_room,
	.silence = silence,
	.close = close_socket,
};

/* listen.c: the listeners, and the callers that have yet to prove themselves.
 *
 * Until then a caller has one place in a fixed table, and is sent no more than a reply.
 */
#include <stdio.h>

#include "device/tcp/lane.h"

/* The kernel chooses a port that is free on the first address, which need not be on the others. */
#define TRIES_OF_FREE_PORTS 32
#define DEAFNESS (5 * SL_MILLISECOND)

static void close_listeners(struct sl_tcp_rail *rail)
{
	struct sl_listener *listener = &rail->base.listener;

	while (listener->count)
		sl_tcp_hang_up(rail, &rail->listeners[--listener->count]);
	*listener = (struct sl_listener){ .key = listener->key };
}

/* An address that cannot be bound, as a new IPv6 one cannot for a while, is left out. */
static int bind_all(struct sl_tcp_rail *rail, uint16_t port)
{
	struct sl_listener *listener = &rail->base.listener;
	int status = -EADDRNOTAVAIL;
	bool routed = false;

	for (unsigned i = 0; i < rail->survey->chosen; i++) {
		const struct sl_tcp_interface *interface = &rail->survey->interfaces[i];
		char text[INET6_ADDRSTRLEN];
		int fd = rail->calls->bind(&interface->ip, &port, rail->timeout, rail->listening);

		if (fd == -EADDRNOTAVAIL)
			continue;
		status = sl_tcp_watch(rail, &rail->listeners[listener->count], fd);
		if (status) {
			close_listeners(rail);
			return status;
		}
		if (!listener->count)
			snprintf(rail->base.label, sizeof(rail->base.label), "TCP (%s %s port %u)",
			         interface->name, sl_ip_text(&interface->ip, text), port);
		if (interface->routes_out && !routed)
			listener->surest = listener->count;
		routed |= interface->routes_out;
		sl_listener_add(listener, &interface->ip);
		listener->port = port;
	}
	return status;
}

/* A socket that is bound and does not listen would seem to have hung up. */
static void set_deaf(struct sl_tcp_rail *rail, bool deaf)
{
	const struct sl_system *system = rail->env->system;

	rail->deaf = deaf;
	rail->deaf_until = sl_now(rail->env) + DEAFNESS;
	for (struct sl_tcp_socket *socket = rail->listeners;
	     socket < rail->listeners + rail->base.listener.count; socket++) {
		system->poller_remove(system, rail->base.control_fd, socket->fd);
		if (!deaf && system->poller_add(system, rail->base.control_fd, socket->fd,
		                                (uintptr_t)socket, false))
			rail->deaf = true;
	}
}

int sl_tcp_listen(struct sl_tcp_rail *rail, bool at_once)
{
	struct sl_range range = rail->env->config.tcp_ports;
	bool any = range.first == SL_AUTO;
	uint64_t tries = any ? TRIES_OF_FREE_PORTS : range.last - range.first + 1;
	int status = SL_MIN(rail->poller, SL_MIN(rail->base.control_fd, rail->base.wake_fd));

	for (unsigned i = 0; i < SL_TCP_CALLERS; i++)
		rail->callers[i].socket = (struct sl_tcp_socket){ .fd = -1, .kind = SL_TCP_CALLER };
	if (status < 0)
		return status;
	/* A port of a range that the last job has just used can be had only by listening on it. */
	rail->listening = at_once || !any;
	status = -EADDRINUSE;
	for (uint64_t i = 0; i < tries && status == -EADDRINUSE; i++)
		status = bind_all(
			rail, any ? 0 : (uint16_t)(range.first + (rail->endpoint / 2 + i) % tries));
	if (!rail->listening)
		set_deaf(rail, true);
	return status;
}

void sl_tcp_admit(struct sl_rail *base)
{
	struct sl_tcp_rail *rail = sl_tcp_rail(base);

	if (rail->listening)
		return;
	for (unsigned i = 0; i < base->listener.count; i++) {
		int status = rail->calls->listen(rail->listeners[i].fd);

		if (status) {
			sl_warn(rail->env,
			        "%s: cannot listen: %s; only this process can start a contact",
			        base->label, strerror(-status));
			return;
		}
	}
	rail->listening = true;
	set_deaf(rail, false);
}

/* A free place; or that of the oldest caller that has shown nothing; or NULL. */
static struct sl_tcp_caller *find_place(struct sl_tcp_rail *rail)
{
	struct sl_tcp_caller *oldest = NULL;

	for (struct sl_tcp_caller *caller = rail->callers; caller < rail->callers + SL_TCP_CALLERS;
	     caller++) {
		if (caller->socket.fd < 0)
			return caller;
		if (!caller->answered && (!oldest || caller->since < oldest->since))
			oldest = caller;
	}
	return oldest;
}

void sl_tcp_accept(struct sl_tcp_rail *rail, struct sl_tcp_socket *listener)
{
	struct sl_tcp_caller *caller = find_place(rail);
	int fd = caller ? rail->calls->accept(listener->fd) : -EBUSY;

	sl_tcp_note_shortage(rail, fd);
	if (fd < 0) {
		/* The caller stays queued, and would be reported without end. */
		if (fd != -EAGAIN && fd != -ECONNABORTED)
			set_deaf(rail, true);
		return;
	}
	sl_tcp_hang_up(rail, &caller->socket);
	*caller = (struct sl_tcp_caller){ .socket.kind = SL_TCP_CALLER,
		                          .address = (uint8_t)(listener - rail->listeners),
		                          .since = sl_now(rail->env) };
	if (!sl_tcp_watch(rail, &caller->socket, fd))
		sl_tcp_hear_caller(rail, caller);
}

static bool is_proven(const struct sl_tcp_rail *rail, const struct sl_tcp_caller *caller)
{
	const struct sl_tcp_call *call = &caller->greeting.call;
	struct sl_ip ip;

	return call->magic == SL_WIRE_MAGIC && call->version == SL_WIRE_VERSION &&
	       call->to == rail->endpoint &&
	       sl_listener_get(&rail->base.listener, caller->address, &ip) &&
	       !memcmp(&ip, &call->dialled, sizeof(ip)) &&
	       call->proof ==
	               sl_tcp_proof(rail->base.listener.key, &caller->greeting, &call->proof);
}

/* Returns 0 once the caller is proven, and -EAGAIN while it may yet be. */
static int converse(struct sl_tcp_rail *rail, struct sl_tcp_caller *caller)
{
	struct sl_tcp_greeting *greeting = &caller->greeting;
	uint64_t key = rail->base.listener.key;
	int fd = caller->socket.fd, status;

	if (caller->answered) {
		status = sl_tcp_read_fixed(rail, fd, &greeting->seal, sizeof(greeting->seal),
		                           &caller->have);
		return !status && greeting->seal != sl_tcp_proof(key, greeting, &greeting->seal)
		               ? -EPROTO
		               : status;
	}
	status =
		sl_tcp_read_fixed(rail, fd, &greeting->call, sizeof(greeting->call), &caller->have);
	if (status || !is_proven(rail, caller))
		return status ? status : -EPROTO;
	caller->answered = true;
	caller->have = 0;
	greeting->reply.nonce = sl_random(rail->env);
	greeting->reply.proof = sl_tcp_proof(key, greeting, &greeting->reply.proof);
	return sl_tcp_write_fixed(rail, fd, &greeting->reply, sizeof(greeting->reply)) ? -EIO
	                                                                               : -EAGAIN;
}

void sl_tcp_hear_caller(struct sl_tcp_rail *rail, struct sl_tcp_caller *caller)
{
	const struct sl_tcp_call *call = &caller->greeting.call;
	int status = converse(rail, caller);
	struct sl_tcp_lane *lane = NULL;

	if (status == -EAGAIN)
		return;
	if (rail->deaf)
		set_deaf(rail, false);
	if (status || (call->to_lane && !(lane = sl_tcp_lane_awaiting(rail, call))))
		sl_tcp_hang_up(rail, &caller->socket);
	else if (lane)
		sl_tcp_lane_called(lane, sl_tcp_unwatch(rail, &caller->socket), call->from_lane);
	else
		sl_tcp_courier_called(rail, sl_tcp_unwatch(rail, &caller->socket), call->from);
}

void sl_tcp_listeners_tick(struct sl_tcp_rail *rail, uint64_t now)
{
	for (unsigned i = 0; i < SL_TCP_CALLERS; i++)
		if (rail->callers[i].socket.fd >= 0 && now - rail->callers[i].since > rail->timeout)
			sl_tcp_hang_up(rail, &rail->callers[i].socket);
	if (rail->deaf && rail->listening && now >= rail->deaf_until)
		set_deaf(rail, false);
}

void sl_tcp_listeners_close(struct sl_tcp_rail *rail)
{
	for (unsigned i = 0; i < SL_TCP_CALLERS; i++)
		sl_tcp_hang_up(rail, &rail->callers[i].socket);
	close_listeners(rail);
}

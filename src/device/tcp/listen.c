/* listen.c: the listeners, and the callers that have yet to prove themselves.
 *
 * Until then a caller has one place in a fixed table, and is sent nothing.
 */
#include <arpa/inet.h>
#include <stdio.h>

#include "device/tcp/lane.h"

/* The kernel chooses a port that is free on the first address, which need not be on the others. */
#define TRIES_OF_FREE_PORTS 32
#define DEAFNESS (100 * SL_MILLISECOND)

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

	for (unsigned i = 0; i < rail->survey->chosen; i++) {
		const struct sl_tcp_interface *interface = &rail->survey->interfaces[i];
		struct sl_listener longer = *listener;
		char text[INET6_ADDRSTRLEN];
		bool v4 = sl_ip_is_v4(&interface->ip);
		int fd;

		if (!sl_listener_add(&longer, &interface->ip))
			continue;
		fd = rail->calls->bind(&interface->ip, &port, rail->timeout, rail->listening);
		if (fd == -EADDRNOTAVAIL)
			continue;
		status = sl_tcp_watch(rail, &rail->listeners[listener->count], fd);
		if (status) {
			close_listeners(rail);
			return status;
		}
		inet_ntop(v4 ? AF_INET : AF_INET6, interface->ip.bytes + (v4 ? 12 : 0), text,
		          sizeof(text));
		if (!listener->count)
			snprintf(rail->base.label, sizeof(rail->base.label), "TCP (%s %s port %u)",
			         interface->name, text, port);
		*listener = longer;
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

void sl_tcp_accept(struct sl_tcp_rail *rail, struct sl_tcp_socket *listener)
{
	struct sl_tcp_caller *caller = &rail->callers[rail->next_caller];
	int fd = rail->calls->accept(listener->fd);

	sl_tcp_note_shortage(rail, fd);
	if (fd < 0) {
		/* The caller stays queued, and would be reported without end. */
		if (fd != -EAGAIN && fd != -ECONNABORTED)
			set_deaf(rail, true);
		return;
	}
	sl_tcp_hang_up(rail, &caller->socket);
	if (sl_tcp_watch(rail, &caller->socket, fd))
		return;
	caller->address = (uint8_t)(listener - rail->listeners);
	caller->have = 0;
	caller->since = sl_now(rail->env);
	sl_tcp_hear_caller(rail, caller);
	if (caller->socket.fd >= 0)
		rail->next_caller = (rail->next_caller + 1) % SL_TCP_CALLERS;
}

static bool is_proven(const struct sl_tcp_rail *rail, const struct sl_tcp_caller *caller)
{
	const struct sl_tcp_call *call = &caller->call;
	struct sl_ip ip;

	return call->magic == SL_WIRE_MAGIC && call->version == SL_WIRE_VERSION &&
	       call->to == rail->endpoint &&
	       sl_listener_get(&rail->base.listener, caller->address, &ip) &&
	       !memcmp(&ip, &call->dialled, sizeof(ip)) &&
	       call->proof == sl_tcp_proof(rail->base.listener.key, call,
	                                   offsetof(struct sl_tcp_call, proof));
}

void sl_tcp_hear_caller(struct sl_tcp_rail *rail, struct sl_tcp_caller *caller)
{
	struct sl_tcp_call *call = &caller->call;
	int status = sl_tcp_read_fixed(rail, caller->socket.fd, call, sizeof(*call), &caller->have);
	struct sl_tcp_lane *lane = NULL;
	uint64_t answer;

	if (status == -EAGAIN)
		return;
	answer = sl_tcp_proof(rail->base.listener.key, call, sizeof(*call));
	if (status || !is_proven(rail, caller) ||
	    (call->to_lane && !(lane = sl_tcp_lane_awaiting(rail, call))) ||
	    rail->calls->send(caller->socket.fd, &(struct iovec){ &answer, sizeof(answer) }, 1) !=
	            sizeof(answer))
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

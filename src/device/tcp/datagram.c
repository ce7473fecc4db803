/* datagram.c: datagrams, and the couriers that carry them: connections that come and go.
 *
 * A courier has at most WINDOW bytes that its other end has not taken. Those always fit that end's
 * kernel, so it times out only if the host is gone, and never because a process is stopped.
 */
#include "device/tcp/tcp.h"

#define WINDOW (32U * 1024)
/* The end of the window is for handshakes, so that a peer's packets cannot keep them out. */
#define FOR_HANDSHAKES 4096U
#define ROOM_STEP (WINDOW / 4)
/* A window that stays full for longer belongs to a stopped process. */
#define BRIEFLY (50 * SL_MILLISECOND)
/* One that was used so lately is not closed for the sake of our own next. */
#define YOUTH (100 * SL_MILLISECOND)

struct sl_tcp_courier {
	struct sl_tcp_socket socket;
	struct sl_list node;
	struct sl_tcp_dial *dial; /* until it has a connection */
	uint64_t endpoint, used_at, barred_until;
	uint64_t full_since; /* or 0 */
	struct sl_ip ip;
	bool dialled; /* at `ip` */
	uint32_t untaken, unreported, unsent, start, end;
	uint8_t in[2 * (sizeof(struct sl_tcp_frame) + SL_DATAGRAM_MAX)];
	uint8_t out[WINDOW + 8 * sizeof(struct sl_tcp_frame)];
};

static struct sl_tcp_courier *courier_of(struct sl_list *node)
{
	return SL_OWNER(node, struct sl_tcp_courier, node);
}

static void dismiss(struct sl_tcp_rail *rail, struct sl_tcp_courier *courier)
{
	sl_tcp_dial_cancel(rail, &courier->dial);
	sl_tcp_hang_up(rail, &courier->socket);
	sl_list_unlink(&courier->node);
	rail->courier_count--;
	if (rail->reading == courier)
		rail->reading = NULL;
	sl_free(rail->env, courier);
}

static void touch(struct sl_tcp_rail *rail, struct sl_tcp_courier *courier)
{
	courier->used_at = sl_now(rail->env);
	sl_list_unlink(&courier->node);
	sl_list_append(&rail->couriers, &courier->node);
}

static struct sl_tcp_courier *hire(struct sl_tcp_rail *rail, uint64_t endpoint)
{
	struct sl_tcp_courier *courier;

	if (rail->courier_count == rail->base.connections)
		dismiss(rail, courier_of(rail->couriers.next));
	courier = sl_alloc(rail->env, sizeof(*courier));
	if (!courier)
		return NULL;
	memset(courier, 0, offsetof(struct sl_tcp_courier, in));
	courier->socket = (struct sl_tcp_socket){ .fd = -1, .kind = SL_TCP_COURIER };
	courier->endpoint = endpoint;
	courier->used_at = sl_now(rail->env);
	sl_list_append(&rail->couriers, &courier->node);
	rail->courier_count++;
	return courier;
}

/* When both ends dial there are two. Of those with a connection, the one that was used last is the
 * likeliest to work. */
static struct sl_tcp_courier *find(const struct sl_tcp_rail *rail, uint64_t endpoint, bool dialled)
{
	struct sl_tcp_courier *dialling = NULL;

	for (struct sl_list *node = rail->couriers.previous; node != &rail->couriers;
	     node = node->previous) {
		struct sl_tcp_courier *courier = courier_of(node);

		if (courier->endpoint != endpoint || courier->dialled < dialled)
			continue;
		if (!courier->dial)
			return courier;
		dialling = courier;
	}
	return dialling;
}

const struct sl_ip *sl_tcp_courier_address(const struct sl_tcp_rail *rail, uint64_t endpoint)
{
	const struct sl_tcp_courier *courier = find(rail, endpoint, true);

	return courier ? &courier->ip : NULL;
}

uint64_t sl_tcp_silence(struct sl_rail *base, uint64_t endpoint)
{
	struct sl_tcp_rail *rail = sl_tcp_rail(base);
	const struct sl_tcp_courier *courier = find(rail, endpoint, false);

	if (!courier || (courier->dial && !sl_tcp_dial_is_held(courier->dial, sl_now(rail->env))))
		return SL_NEVER;
	return courier->dial ? SL_MIN(rail->timeout, rail->env->config.outage_limit / 2)
	                     : sl_tcp_silence_of(rail, courier->socket.fd);
}

void sl_tcp_bar_lanes(struct sl_tcp_rail *rail, uint64_t endpoint)
{
	struct sl_tcp_courier *courier = find(rail, endpoint, false);

	if (courier)
		courier->barred_until = sl_now(rail->env) + rail->timeout;
}

bool sl_tcp_lanes_are_barred(const struct sl_tcp_rail *rail, uint64_t endpoint)
{
	const struct sl_tcp_courier *courier = find(rail, endpoint, false);

	return courier && sl_now(rail->env) < courier->barred_until;
}

/* One with a connection stays, since a firewall or a stopped peer may not let it be made again. */
void sl_tcp_couriers_tick(struct sl_tcp_rail *rail, uint64_t now)
{
	if (sl_list_empty(&rail->dials) && now != SL_NEVER)
		return;
	sl_list_each_safe (node, &rail->couriers)
		if (now == SL_NEVER ||
		    (courier_of(node)->dial && now >= courier_of(node)->used_at + rail->timeout))
			dismiss(rail, courier_of(node));
}

/* Sending. A failure shows when the socket is read, after what had come before it. */

static void flush(struct sl_tcp_rail *rail, struct sl_tcp_courier *courier)
{
	ssize_t sent;

	if (courier->dial || !courier->unsent)
		return;
	sent = rail->calls->send(courier->socket.fd,
	                         &(struct iovec){ courier->out, courier->unsent }, 1);
	if (sent > 0)
		memmove(courier->out, courier->out + sent, courier->unsent -= (uint32_t)sent);
	sl_tcp_await_room(rail, &courier->socket, courier->unsent);
}

static bool put(struct sl_tcp_rail *rail, struct sl_tcp_courier *courier, struct sl_tcp_frame frame,
                const void *data)
{
	size_t length = data ? frame.length : 0;

	if (courier->unsent + sizeof(frame) + length > sizeof(courier->out))
		return false;
	memcpy(courier->out + courier->unsent, &frame, sizeof(frame));
	if (data)
		memcpy(courier->out + courier->unsent + sizeof(frame), data, length);
	courier->unsent += (uint32_t)(sizeof(frame) + length);
	flush(rail, courier);
	return true;
}

static int send_for(struct sl_tcp_rail *rail, const struct sl_route *to,
                    struct sl_tcp_courier **hired)
{
	struct sl_tcp_courier *courier;

	if (rail->courier_count == rail->base.connections &&
	    sl_now(rail->env) - courier_of(rail->couriers.next)->used_at < YOUTH)
		return -ENOBUFS;
	courier = hire(rail, to->endpoint);
	if (courier && !(courier->dial = sl_tcp_dial(rail, to, NULL, &courier->socket, 0, 0))) {
		dismiss(rail, courier);
		courier = NULL;
	}
	*hired = courier;
	return courier ? 0 : -ENOMEM;
}

int sl_tcp_send_datagram(struct sl_rail *base, const struct sl_route *to, const void *data,
                         size_t length, SL_UNUSED unsigned flags)
{
	struct sl_tcp_rail *rail = sl_tcp_rail(base);
	struct sl_tcp_courier *courier = find(rail, to->endpoint, false);
	uint32_t size = (uint32_t)(sizeof(struct sl_tcp_frame) + length);
	int status;

	if (courier && courier->dial && !sl_tcp_dial_goes_on(courier->dial, to->listener)) {
		dismiss(rail, courier);
		courier = NULL;
	}
	if (!courier && (status = send_for(rail, to, &courier)))
		return status;
	touch(rail, courier);
	if (courier->untaken + size > WINDOW - (length > SL_DATAGRAM_MIN ? FOR_HANDSHAKES : 0) ||
	    !put(rail, courier, (struct sl_tcp_frame){ SL_TCP_DATAGRAM, (uint32_t)length }, data)) {
		courier->full_since = courier->full_since ? courier->full_since : courier->used_at;
		return courier->used_at - courier->full_since < BRIEFLY ? -ENOBUFS : -ETIMEDOUT;
	}
	courier->untaken += size;
	return 0;
}

void sl_tcp_courier_dialled(struct sl_tcp_rail *rail, struct sl_tcp_socket *socket, int fd,
                            const struct sl_ip *ip)
{
	struct sl_tcp_courier *courier = SL_OWNER(socket, struct sl_tcp_courier, socket);

	courier->ip = *ip;
	courier->dialled = true;
	sl_tcp_dial_cancel(rail, &courier->dial);
	if (sl_tcp_watch(rail, socket, fd))
		dismiss(rail, courier);
	else
		flush(rail, courier);
}

void sl_tcp_courier_called(struct sl_tcp_rail *rail, int fd, uint64_t endpoint)
{
	struct sl_tcp_courier *courier = hire(rail, endpoint);

	if (!courier)
		rail->calls->close(fd);
	else if (sl_tcp_watch(rail, &courier->socket, fd))
		dismiss(rail, courier);
}

/* Receiving. */

/* Returns the length of the next datagram, 0 if none is whole, or -EPROTO. */
static int parse(struct sl_tcp_rail *rail, struct sl_tcp_courier *courier, uint8_t *data)
{
	struct sl_tcp_frame frame;

	for (;; courier->start += sizeof(frame), courier->untaken -= frame.length) {
		if (courier->end - courier->start < sizeof(frame))
			return 0;
		memcpy(&frame, courier->in + courier->start, sizeof(frame));
		if (frame.type != SL_TCP_ROOM || frame.length > courier->untaken)
			break;
		courier->full_since = 0;
	}
	if (frame.type != SL_TCP_DATAGRAM || !frame.length || frame.length > SL_DATAGRAM_MAX)
		return -EPROTO;
	if (courier->end - courier->start < sizeof(frame) + frame.length)
		return 0;
	memcpy(data, courier->in + courier->start + sizeof(frame), frame.length);
	courier->start += (uint32_t)sizeof(frame) + frame.length;
	courier->unreported += (uint32_t)sizeof(frame) + frame.length;
	if (courier->unreported >= ROOM_STEP) {
		if (!put(rail, courier, (struct sl_tcp_frame){ SL_TCP_ROOM, courier->unreported },
		         NULL))
			return -EPROTO;
		courier->unreported = 0;
	}
	return (int)frame.length;
}

static void fill(struct sl_tcp_rail *rail, struct sl_tcp_courier *courier)
{
	ssize_t length;

	flush(rail, courier);
	memmove(courier->in, courier->in + courier->start, courier->end -= courier->start);
	courier->start = 0;
	length = rail->calls->receive(
		courier->socket.fd,
		&(struct iovec){ courier->in + courier->end, sizeof(courier->in) - courier->end },
		1);
	if (length > 0) {
		courier->end += (uint32_t)length;
		rail->reading = courier;
		touch(rail, courier);
	} else if (length != -EAGAIN) {
		dismiss(rail, courier);
	}
}

static size_t next_datagram(struct sl_tcp_rail *rail, uint8_t *data)
{
	int length = rail->reading ? parse(rail, rail->reading, data) : 0;

	if (length > 0)
		return (size_t)length;
	if (length)
		dismiss(rail, rail->reading);
	rail->reading = NULL;
	return 0;
}

/* One socket at a time, since what it brings may close others. */
size_t sl_tcp_receive_datagram(struct sl_rail *base, uint8_t data[SL_DATAGRAM_MAX])
{
	struct sl_tcp_rail *rail = sl_tcp_rail(base);
	const struct sl_system *system = rail->env->system;
	size_t length = next_datagram(rail, data);
	struct sl_tcp_socket *socket;
	uint64_t token;

	if (length || system->poller_wait(system, base->control_fd, &token, 1, 0) != 1)
		return length;
	socket = (struct sl_tcp_socket *)(uintptr_t)token;
	if (socket->kind == SL_TCP_LISTENER)
		sl_tcp_accept(rail, socket);
	else if (socket->kind == SL_TCP_CALLER)
		sl_tcp_hear_caller(rail, SL_OWNER(socket, struct sl_tcp_caller, socket));
	else if (socket->kind == SL_TCP_ATTEMPT)
		sl_tcp_continue_attempt(rail, socket);
	else
		fill(rail, SL_OWNER(socket, struct sl_tcp_courier, socket));
	data[0] = 0;
	length = next_datagram(rail, data);
	return SL_MAX(length, 1);
}

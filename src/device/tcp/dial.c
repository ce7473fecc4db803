/* dial.c: finding which of a peer's addresses leads to it.
 *
 * The addresses are tried in turn. A slow attempt goes on beside the next, and the first that is
 * answered with the proof wins.
 */
#include "device/tcp/lane.h"

/* The next address waits this long for a connection, and then this long for its answer. */
#define CONNECTING_TURN (150 * SL_MILLISECOND)
#define ANSWERING_TURN SL_SECOND

struct attempt {
	struct sl_tcp_socket socket;
	struct sl_tcp_dial *dial;
	struct sl_ip ip;
	bool called;
	uint8_t have;
	uint64_t since, answer;
};

struct sl_tcp_dial {
	struct sl_list node;
	struct sl_tcp_socket *owner;
	struct sl_listener listener;
	struct sl_tcp_call call;
	unsigned count, started;
	struct attempt attempts[SL_IP_ADDRESSES];
};

static void start_next(struct sl_tcp_rail *rail, struct sl_tcp_dial *dial)
{
	for (int status = -1; status && dial->started < dial->count;) {
		struct attempt *attempt = &dial->attempts[dial->started++];

		attempt->since = sl_now(rail->env);
		status = sl_tcp_watch(
			rail, &attempt->socket,
			rail->calls->dial(&attempt->ip, dial->listener.port, rail->timeout));
		sl_tcp_note_shortage(rail, status);
		if (!status)
			sl_tcp_await_room(rail, &attempt->socket, true);
	}
}

static int rank(const struct sl_tcp_rail *rail, const struct sl_ip *ip, const struct sl_ip *first)
{
	return first && !memcmp(ip, first, sizeof(*ip)) ? INT32_MAX
	                                                : sl_tcp_closeness(rail->survey, ip);
}

struct sl_tcp_dial *sl_tcp_dial(struct sl_tcp_rail *rail, const struct sl_route *to,
                                const struct sl_ip *first, struct sl_tcp_socket *owner,
                                uint32_t from_lane, uint32_t to_lane)
{
	struct sl_tcp_dial *dial = sl_zalloc(rail->env, sizeof(*dial));
	struct sl_ip ip;

	if (!dial)
		return NULL;
	dial->owner = owner;
	dial->listener = *to->listener;
	dial->call = (struct sl_tcp_call){ .magic = SL_WIRE_MAGIC,
		                           .version = SL_WIRE_VERSION,
		                           .to_lane = to_lane,
		                           .from_lane = from_lane,
		                           .from = rail->endpoint,
		                           .to = to->endpoint,
		                           .nonce = sl_random(rail->env) };
	for (; sl_listener_get(to->listener, dial->count, &ip); dial->count++) {
		struct attempt *at = &dial->attempts[dial->count];

		for (;
		     at > dial->attempts && rank(rail, &at[-1].ip, first) < rank(rail, &ip, first);
		     at--)
			*at = at[-1];
		*at = (struct attempt){ .socket = { .fd = -1, .kind = SL_TCP_ATTEMPT },
			                .dial = dial,
			                .ip = ip };
	}
	sl_list_append(&rail->dials, &dial->node);
	start_next(rail, dial);
	return dial;
}

void sl_tcp_dial_cancel(struct sl_tcp_rail *rail, struct sl_tcp_dial **dial)
{
	if (!*dial)
		return;
	for (unsigned i = 0; i < (*dial)->started; i++)
		sl_tcp_hang_up(rail, &(*dial)->attempts[i].socket);
	sl_list_unlink(&(*dial)->node);
	sl_free(rail->env, *dial);
	*dial = NULL;
}

bool sl_tcp_dial_goes_on(const struct sl_tcp_dial *dial, const struct sl_listener *listener)
{
	bool open = false;

	for (unsigned i = 0; i < dial->started; i++)
		open |= dial->attempts[i].socket.fd >= 0;
	return open && listener->port == dial->listener.port &&
	       listener->count == dial->listener.count;
}

bool sl_tcp_dial_is_held(const struct sl_tcp_dial *dial, uint64_t now)
{
	for (const struct attempt *attempt = dial->attempts;
	     attempt < dial->attempts + dial->started; attempt++)
		if (attempt->socket.fd >= 0 && attempt->called &&
		    now - attempt->since >= CONNECTING_TURN)
			return true;
	return false;
}

static struct sl_tcp_call call_of(const struct attempt *attempt)
{
	struct sl_tcp_call call = attempt->dial->call;

	call.dialled = attempt->ip;
	call.proof = sl_tcp_proof(attempt->dial->listener.key, &call,
	                          offsetof(struct sl_tcp_call, proof));
	return call;
}

/* Returns 0 once the peer has answered, and -EAGAIN while it may yet. */
static int converse(struct sl_tcp_rail *rail, struct attempt *attempt)
{
	struct sl_tcp_call call = call_of(attempt);
	ssize_t status;

	if (attempt->called) {
		status = sl_tcp_read_fixed(rail, attempt->socket.fd, &attempt->answer,
		                           sizeof(attempt->answer), &attempt->have);
		if (!status && attempt->answer != sl_tcp_proof(attempt->dial->listener.key, &call,
		                                               sizeof(call)))
			return -EPROTO;
		return (int)status;
	}
	/* A new connection has room for all of it. */
	status = rail->calls->send(attempt->socket.fd, &(struct iovec){ &call, sizeof(call) }, 1);
	if (status != sizeof(call))
		return status < 0 ? (int)status : -EIO;
	attempt->called = true;
	sl_tcp_await_room(rail, &attempt->socket, false);
	return -EAGAIN;
}

void sl_tcp_continue_attempt(struct sl_tcp_rail *rail, struct sl_tcp_socket *socket)
{
	struct attempt *attempt = SL_OWNER(socket, struct attempt, socket);
	struct sl_tcp_dial *dial = attempt->dial;
	int status = converse(rail, attempt);

	if (!status && dial->owner->kind == SL_TCP_LANE) {
		sl_tcp_lane_attach(SL_OWNER(dial->owner, struct sl_tcp_lane, socket),
		                   sl_tcp_unwatch(rail, socket));
	} else if (!status) {
		sl_tcp_courier_dialled(rail, dial->owner, sl_tcp_unwatch(rail, socket),
		                       &attempt->ip);
	} else if (status != -EAGAIN) {
		sl_debug(rail->env, "%s: address %u of a peer's %u does not lead to it: %s",
		         rail->base.label, (unsigned)(attempt - dial->attempts) + 1, dial->count,
		         strerror(-status));
		sl_tcp_hang_up(rail, socket);
		start_next(rail, dial);
	}
}

void sl_tcp_dials_tick(struct sl_tcp_rail *rail, uint64_t now)
{
	sl_list_each (node, &rail->dials) {
		struct sl_tcp_dial *dial = SL_OWNER(node, struct sl_tcp_dial, node);
		const struct attempt *last = &dial->attempts[SL_MAX(dial->started, 1) - 1];

		if (now - last->since >= (last->called ? ANSWERING_TURN : CONNECTING_TURN))
			start_next(rail, dial);
	}
}

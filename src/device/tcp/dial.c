/* dial.c: finding which of a peer's addresses leads to it.
 *
 * The addresses are tried in turn. A slow attempt goes on beside the next, one that fails is made
 * again, and the first that is answered with the proof wins.
 */
#include "device/tcp/lane.h"

/* The next address waits this long for a connection, and then this long for its answer. */
#define CONNECTING_TURN (150 * SL_MILLISECOND)
#define ANSWERING_TURN SL_SECOND

struct attempt {
	struct sl_tcp_socket socket;
	struct sl_tcp_dial *dial;
	struct sl_ip ip;
	int rank;
	bool called, refused;
	uint8_t have;
	uint64_t since;
	struct sl_tcp_reply reply;
};

struct sl_tcp_dial {
	struct sl_list node;
	struct sl_tcp_socket *owner;
	struct sl_listener listener;
	struct sl_tcp_call call;
	unsigned count, started;
	struct attempt attempts[SL_IP_ADDRESSES];
};

static bool start(struct sl_tcp_rail *rail, struct attempt *attempt)
{
	int status = sl_tcp_watch(
		rail, &attempt->socket,
		rail->calls->dial(&attempt->ip, attempt->dial->listener.port, rail->timeout));

	attempt->since = sl_now(rail->env);
	attempt->called = false;
	attempt->have = 0;
	sl_tcp_note_shortage(rail, status);
	if (!status)
		sl_tcp_await_room(rail, &attempt->socket, true);
	return !status;
}

static void start_next(struct sl_tcp_rail *rail, struct sl_tcp_dial *dial)
{
	while (dial->started < dial->count && !start(rail, &dial->attempts[dial->started++]))
		continue;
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

		for (; at > dial->attempts && at[-1].rank < rank(rail, &ip, first); at--)
			*at = at[-1];
		*at = (struct attempt){ .socket = { .fd = -1, .kind = SL_TCP_ATTEMPT },
			                .dial = dial,
			                .ip = ip,
			                .rank = rank(rail, &ip, first) };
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

/* Whoever listens at a worse address than one that refused is likely a stranger, and so is whoever
 * does at one that this node has too, unless the peer is here. */
bool sl_tcp_dial_is_held(const struct sl_tcp_dial *dial, uint64_t now)
{
	for (const struct attempt *attempt = dial->attempts;
	     attempt < dial->attempts + dial->started; attempt++) {
		if (attempt->refused || (!attempt->rank && dial->attempts->rank))
			break;
		if (attempt->socket.fd >= 0 && attempt->called &&
		    now - attempt->since >= CONNECTING_TURN)
			return true;
	}
	return false;
}

/* Returns 0 once the peer has answered, and -EAGAIN while it may yet. */
static int converse(struct sl_tcp_rail *rail, struct attempt *attempt)
{
	struct sl_tcp_greeting greeting = { .call = attempt->dial->call };
	uint64_t key = attempt->dial->listener.key;
	int fd = attempt->socket.fd, status;

	greeting.call.dialled = attempt->ip;
	greeting.call.proof = sl_tcp_proof(key, &greeting, &greeting.call.proof);
	if (!attempt->called) {
		status = sl_tcp_write_fixed(rail, fd, &greeting.call, sizeof(greeting.call));
		attempt->called = !status;
		sl_tcp_await_room(rail, &attempt->socket, status);
		return status ? status : -EAGAIN;
	}
	status = sl_tcp_read_fixed(rail, fd, &attempt->reply, sizeof(attempt->reply),
	                           &attempt->have);
	greeting.reply = attempt->reply;
	if (status || greeting.reply.proof != sl_tcp_proof(key, &greeting, &greeting.reply.proof))
		return status ? status : -EPROTO;
	greeting.seal = sl_tcp_proof(key, &greeting, &greeting.seal);
	return sl_tcp_write_fixed(rail, fd, &greeting.seal, sizeof(greeting.seal)) ? -EIO : 0;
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
		attempt->refused = status == -ECONNREFUSED;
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
		for (unsigned i = 0; i < dial->started; i++)
			if (dial->attempts[i].socket.fd < 0 &&
			    now >= dial->attempts[i].since + ANSWERING_TURN)
				start(rail, &dial->attempts[i]);
	}
}

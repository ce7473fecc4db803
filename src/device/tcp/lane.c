/* lane.c: how a lane gets its connection, and loses it. */
#include "device/tcp/lane.h"

/* A peer that closes its lanes on purpose says so in a datagram, which gets this long to come. */
#define GRACE (200 * SL_MILLISECOND)
/* The packets that one call can bring. */
#define PACKETS_PER_READ 4

static void ail(struct sl_tcp_lane *lane, const char *failure, uint64_t delay)
{
	lane->failure = failure;
	lane->fails_at = sl_now(lane->rail->env) + delay;
	sl_list_append_once(&lane->rail->ailing, &lane->ailing);
}

int sl_tcp_open_lane(struct sl_rail *base, const struct sl_lane_attr *attr, struct sl_lane **opened,
                     struct sl_lane_address *local)
{
	struct sl_tcp_rail *rail = sl_tcp_rail(base);
	uint32_t capacity =
		PACKETS_PER_READ * (rail->packet_size + (uint32_t)sizeof(struct sl_tcp_frame));
	struct sl_tcp_lane *lane;

	if (rail->lane_count >= sl_config_or(rail->env->config.connections, base->connections) ||
	    sl_tcp_lanes_are_barred(rail, attr->endpoint))
		return -EMFILE;
	lane = sl_alloc(rail->env, sizeof(*lane) + capacity);
	if (!lane)
		return -ENOMEM;
	memset(lane, 0, offsetof(struct sl_tcp_lane, posts));
	lane->base = (struct sl_lane){ .rail = base,
		                       .owner = attr->owner,
		                       .depth = SL_TCP_DEPTH,
		                       .max_reads = SL_TCP_READS,
		                       .mtu = UINT16_MAX };
	lane->socket = (struct sl_tcp_socket){ .fd = -1, .kind = SL_TCP_LANE };
	lane->rail = rail;
	lane->endpoint = attr->endpoint;
	lane->number = rail->last_number = rail->last_number % UINT32_MAX + 1;
	lane->can_dial = sl_tcp_courier_address(rail, attr->endpoint);
	lane->offered = -1;
	lane->capacity = capacity;
	sl_list_init_all(&lane->ready, &lane->completing, &lane->ailing);
	sl_list_append(&rail->lanes, &lane->node);
	rail->lane_count++;
	*local = (struct sl_lane_address){ .number = lane->number, .start = lane->can_dial };
	*opened = &lane->base;
	return 0;
}

static void drop_offer(struct sl_tcp_lane *lane)
{
	if (lane->offered >= 0)
		lane->rail->calls->close(lane->offered);
	lane->offered = -1;
}

/* A firewall may let calls through one way only, so the end that has reached the other dials. */
int sl_tcp_connect_lane(struct sl_lane *base, const struct sl_route *to,
                        const struct sl_lane_address *remote)
{
	struct sl_tcp_lane *lane = sl_tcp_lane(base);
	struct sl_tcp_rail *rail = lane->rail;
	bool dials =
		lane->can_dial == !!remote->start ? rail->endpoint < to->endpoint : lane->can_dial;
	int offered;

	if (!remote->number)
		return -EPROTO;
	if (dials || lane->peer_number != remote->number)
		drop_offer(lane);
	offered = lane->offered;
	lane->offered = -1;
	lane->connected = true;
	lane->peer_number = remote->number;
	ail(lane, "its connection could not be made", rail->timeout);
	if (offered >= 0)
		sl_tcp_lane_attach(lane, offered);
	if (!dials)
		return 0;
	lane->dial = sl_tcp_dial(rail, to, sl_tcp_courier_address(rail, to->endpoint),
	                         &lane->socket, lane->number, remote->number);
	return lane->dial ? 0 : -ENOMEM;
}

struct sl_tcp_lane *sl_tcp_lane_awaiting(const struct sl_tcp_rail *rail,
                                         const struct sl_tcp_call *call)
{
	sl_list_each (node, &rail->lanes) {
		struct sl_tcp_lane *lane = SL_OWNER(node, struct sl_tcp_lane, node);
		bool known = lane->peer_number == call->from_lane;

		if (lane->number == call->to_lane && lane->endpoint == call->from)
			return (lane->connected ? known && !lane->attached : !known) ? lane : NULL;
	}
	return NULL;
}

void sl_tcp_lane_called(struct sl_tcp_lane *lane, int fd, uint32_t peer_number)
{
	if (lane->connected) {
		sl_tcp_lane_attach(lane, fd);
		return;
	}
	drop_offer(lane);
	lane->offered = fd;
	lane->peer_number = peer_number;
}

void sl_tcp_lane_attach(struct sl_tcp_lane *lane, int fd)
{
	sl_tcp_dial_cancel(lane->rail, &lane->dial);
	lane->attached = true;
	if (sl_tcp_watch(lane->rail, &lane->socket, fd))
		return;
	sl_list_remove(&lane->ailing);
	sl_tcp_flush(lane);
}

static void disconnect(struct sl_tcp_lane *lane)
{
	sl_tcp_hang_up(lane->rail, &lane->socket);
	sl_tcp_set_hurried(lane, false);
	lane->readable = false;
	lane->served = lane->to_serve;
	if (lane->rail->latest == lane)
		lane->rail->latest = NULL;
}

void sl_tcp_lane_break(struct sl_tcp_lane *lane, int status)
{
	bool closed = (status == -EPIPE || status == -ECONNRESET) && !lane->timed_out;

	lane->silence = closed ? GRACE : sl_tcp_silence_of(lane->rail, lane->socket.fd);
	disconnect(lane);
	lane->start = lane->end = 0;
	ail(lane,
	    closed              ? "its connection was closed or reset"
	    : status == -EPROTO ? "its connection brought a malformed frame"
	                        : "its connection timed out",
	    closed ? GRACE : 0);
}

bool sl_tcp_next_failure(struct sl_tcp_rail *rail, uint64_t now, struct sl_rail_event *event)
{
	sl_list_each (node, &rail->ailing) {
		struct sl_tcp_lane *lane = SL_OWNER(node, struct sl_tcp_lane, ailing);

		if (now < lane->fails_at)
			continue;
		if (!lane->attached)
			sl_tcp_bar_lanes(rail, lane->endpoint);
		sl_list_remove(node);
		*event = (struct sl_rail_event){ .kind = SL_LANE_FAILED,
			                         .lane = &lane->base,
			                         .cause = lane->failure,
			                         .silence = lane->silence };
		return true;
	}
	return false;
}

void sl_tcp_close_lane(struct sl_lane *base)
{
	struct sl_tcp_lane *lane = sl_tcp_lane(base);
	struct sl_tcp_rail *rail = lane->rail;

	disconnect(lane);
	drop_offer(lane);
	sl_tcp_dial_cancel(rail, &lane->dial);
	rail->base.cq_room += base->posted - base->completed;
	rail->base.signals -= !sl_list_empty(&lane->completing);
	rail->lane_count--;
	sl_list_unlink(&lane->node);
	sl_list_unlink(&lane->ready);
	sl_list_unlink(&lane->completing);
	sl_list_unlink(&lane->ailing);
	sl_free(rail->env, lane);
}

/* connect.c: the handshake that makes a connection, first or again.
 *
 *   caller:   PROBING --echoes--> CALLING --ACCEPT--> UP, and READY answers each ACCEPT
 *   answerer: any state --HELLO of a newer epoch--> ANSWERING --READY--> UP
 *
 * Each side closes its old lanes before it states its tally. When both call in one epoch, the call
 * of the lower endpoint id stands. Shared memory has no ports to probe and connects only once.
 */
#include <errno.h>

#include "link/internal.h"
#include "link/receive.h"

#define FIRST_RETRY (20 * SL_MILLISECOND)
#define RETRY_GRAINS 16
#define LONGEST_RETRY (400 * SL_MILLISECOND)
#define TRIES_PER_ATTEMPT 6U
/* Rounds of silence after which unlikely pairs of ports are probed too. */
#define TRIES_OF_LIKELY_PAIRS 8U

void sl_peer_enter(struct sl_peer *peer, enum sl_peer_state state)
{
	peer->state = (uint8_t)state;
	peer->tries = 0;
	sl_list_remove(&peer->timer);
}

/* The jitter spreads out a crowd that lost its datagrams together. The grain bounds how often the
 * waiting peers are gone through, however many they are. */
void sl_peer_retry_later(struct sl_link *link, struct sl_peer *peer)
{
	uint64_t delay = SL_MIN(FIRST_RETRY << SL_MIN(peer->tries, 8), LONGEST_RETRY);

	peer->tries += peer->tries < UINT8_MAX;
	peer->retry_at = sl_now(link->env) + delay + sl_random(link->env) % (delay / 2);
	peer->retry_at -= peer->retry_at % (delay / RETRY_GRAINS);
	link->next_retry = SL_MIN(link->next_retry, peer->retry_at);
	sl_list_append_once(&link->timed, &peer->timer);
	sl_link_wake_by(link, peer->retry_at);
}

static void cannot_connect(struct sl_link *link, struct sl_peer *peer, int status)
{
	sl_peer_lose(link, peer, 0, -EHOSTUNREACH,
	             "cannot connect: %s; check the job's memory, 'ulimit -n' and 'ulimit -v'",
	             strerror(-status));
}

static void repeat(struct sl_link *link, struct sl_peer *peer, unsigned type)
{
	int status = sl_handshake_send(link, peer, type, sl_first_pair(peer));

	if (!sl_peer_can(peer, SL_CAP_FAILOVER) && (status == -EMFILE || status == -ENFILE))
		cannot_connect(link, peer, status);
	else if (status == -ECONNREFUSED)
		sl_peer_lose(link, peer, 0, -ECONNRESET,
		             "its process ended, or closed its endpoint, before the first contact; "
		             "look for that rank's own error");
	else
		sl_peer_retry_later(link, peer);
}

static void probe(struct sl_link *link, struct sl_peer *peer)
{
	bool all = peer->tries >= TRIES_OF_LIKELY_PAIRS && !peer->most_pairs;

	peer->faltered = false;
	sl_pairing_broadcast(link, peer, SL_HANDSHAKE_PROBE, all);
	sl_peer_retry_later(link, peer);
}

/* The lanes could not be made. Verbs tries again until the outage limit. */
static void falter(struct sl_link *link, struct sl_peer *peer, int status)
{
	if (status == -EPROTO) {
		sl_link_reject(link, peer, "a lane that cannot be connected to");
	} else if (!sl_peer_can(peer, SL_CAP_FAILOVER)) {
		cannot_connect(link, peer, status);
	} else {
		sl_debug(link->env, "cannot make lanes to %s: %s", peer->name, strerror(-status));
		if (status == -ENOMEM && !peer->fault)
			peer->fault = "no memory for a queue pair; check 'ulimit -l'";
		sl_paths_close(link, peer);
		sl_peer_enter(peer, SL_PEER_PROBING);
		peer->echoes = 0;
		peer->faltered = true;
		peer->tries = peer->attempts += peer->attempts < 8;
		sl_peer_retry_later(link, peer);
	}
}

/* Atomics go to their target's first port, if any of the pairs has it. */
static struct sl_pair atomic_pair(const struct sl_pair *pairs, unsigned count, bool to_peer)
{
	for (unsigned i = 0; i < count; i++)
		if (!(to_peer ? pairs[i].peer_port : pairs[i].port))
			return pairs[i];
	return pairs[0];
}

static void call(struct sl_link *link, struct sl_peer *peer)
{
	struct sl_pair pairs[SL_MAX_LANES] = { { 0 } };
	unsigned count = !sl_peer_can(peer, SL_CAP_FAILOVER) ? 1
	                                                     : sl_pairing_choose(link, peer, pairs),
		 lanes = count;
	unsigned atomic_lanes = peer->wants_atomics ? SL_ATOMIC_LANES : 0;
	int status = -ENETDOWN;

	if (sl_peer_can(peer, SL_CAP_FAILOVER))
		lanes = SL_MIN(count * link->env->config.qps_per_port, SL_MAX_MESSAGE_LANES);
	for (unsigned i = count; i < lanes + count; i++)
		pairs[i] = pairs[(i < lanes ? i : i - lanes) % count];
	for (unsigned i = 0; i < atomic_lanes; i++)
		pairs[lanes + count + i] =
			atomic_pair(pairs, count, i != (link->endpoint < peer->endpoint));
	if (count)
		status = sl_paths_open(link, peer, pairs, lanes, atomic_lanes,
		                       lanes + (peer->wants_rma ? count : 0) + atomic_lanes);
	if (status) {
		falter(link, peer, status);
		return;
	}
	peer->epoch++;
	sl_peer_enter(peer, SL_PEER_CALLING);
	repeat(link, peer, SL_HANDSHAKE_HELLO);
}

static bool reachable(struct sl_link *link, struct sl_peer *peer)
{
	const struct sl_rail_address *rails = link->table.addresses[peer->index].rails;

	if (!peer->pool)
		sl_peer_lose(link, peer, -1, -EHOSTUNREACH,
		             "it is on another node, in another network namespace, run by another "
		             "user or without shared memory, and this process has %s",
		             link->attr.domains->no_network);
	else if (!rails[0].kind && !rails[1].kind && !peer->epoch && !peer->name[0])
		sl_peer_lose(
			link, peer, -1, -EHOSTUNREACH,
			"it shares no memory with this process and has no network device; run "
			"sluice-info on its node, and give every rank the same SLUICE_DEVICES");
	return !peer->status;
}

void sl_connect_start(struct sl_link *link, struct sl_peer *peer)
{
	sl_paths_close(link, peer);
	if (peer->state == SL_PEER_SELF)
		return;
	if (!sl_peer_can(peer, SL_CAP_FAILOVER)) {
		call(link, peer);
	} else if (link->paused) {
		sl_peer_enter(peer, SL_PEER_PAUSED);
	} else if (reachable(link, peer)) {
		sl_peer_enter(peer, SL_PEER_PROBING);
		peer->echoes = 0;
		probe(link, peer);
	}
}

void sl_connect_over(struct sl_link *link, struct sl_peer *peer, uint16_t pairs)
{
	peer->echoes = pairs;
	sl_paths_close(link, peer);
	call(link, peer);
}

void sl_connect_retry(struct sl_link *link, struct sl_peer *peer)
{
	if (peer->state == SL_PEER_LEAVING) {
		sl_parting_retry(link, peer);
	} else if (peer->state == SL_PEER_PROBING) {
		if (peer->echoes)
			call(link, peer);
		else
			probe(link, peer);
	} else if (sl_peer_can(peer, SL_CAP_FAILOVER) &&
	           peer->tries >= TRIES_PER_ATTEMPT + 2U * peer->attempts) {
		/* Each attempt is more patient, so that a slow peer is reached in the end. */
		peer->attempts += peer->attempts < 8;
		sl_connect_start(link, peer);
	} else {
		repeat(link, peer,
		       peer->state == SL_PEER_CALLING ? SL_HANDSHAKE_HELLO : SL_HANDSHAKE_ACCEPT);
	}
}

static void on_echo(struct sl_link *link, struct sl_peer *peer, struct sl_pair pair)
{
	struct sl_pair pairs[SL_MAX_PORTS];
	bool first = !peer->echoes;

	/* A late echo would start the next round at once, and each round leaves one. */
	if (peer->faltered)
		return;
	peer->echoes |= sl_pair_bit(pair.port, pair.peer_port);
	if (sl_pairing_choose(link, peer, pairs) >= sl_pairing_possible(link, peer)) {
		call(link, peer);
	} else if (first) {
		/* The echo may have named more rails. All get one more short round. */
		peer->tries = 0;
		probe(link, peer);
	}
}

/* The smaller of each pair of knobs stands, for good. */
static void settle_terms(struct sl_link *link, struct sl_peer *peer,
                         const struct sl_handshake *handshake)
{
	const struct sl_config *config = &link->env->config;

	peer->granted = (uint16_t)SL_MIN(config->credits, handshake->credits);
	peer->ring_slots = (uint16_t)SL_MIN(config->ring_slots, handshake->ring_slots);
	peer->packet_size = SL_MIN(peer->pool->size, handshake->packet_size);
	peer->eager_max = SL_MIN(peer->eager_max, handshake->eager_max);
	peer->crc = config->crc || handshake->flags & SL_HANDSHAKE_CRC;
	peer->may_sleep = handshake->flags & SL_HANDSHAKE_MAY_SLEEP;
	peer->credits.limit.credits = peer->granted - sl_offer_sleeper_slots(peer, peer->may_sleep);
	peer->credits.threshold.credits = sl_credits_threshold(
		peer->granted - sl_offer_sleeper_slots(peer, link->attr.may_sleep));
}

static void announce(struct sl_link *link, struct sl_peer *peer)
{
	unsigned pairs = (unsigned)__builtin_popcount(sl_pairing_in_use(peer));

	if (peer->fault && peer->pairs) {
		link->stats.failovers++;
		sl_warn(link->env,
		        "peer %s on %s: %s; reconnected over %u of %u rails, nothing lost",
		        peer->name, link->rails[SL_MAX(peer->fault_port, 0)]->label, peer->fault,
		        pairs, SL_MAX(pairs, peer->most_pairs));
	}
	link->stats.failbacks += pairs > peer->pairs && peer->pairs < peer->most_pairs;
	link->stats.connections += !peer->pairs;
	for (unsigned i = 0; i < pairs; i++)
		sl_info(link->env, "peer %s: path %u of %u by %s", peer->name, i + 1, pairs,
		        peer->paths[i].lane->rail->label);
	peer->proven |= sl_pairing_in_use(peer);
	peer->pairs = (uint8_t)pairs;
	peer->most_pairs = (uint8_t)SL_MAX(pairs, peer->most_pairs);
}

static void come_up(struct sl_link *link, struct sl_peer *peer,
                    const struct sl_handshake *handshake)
{
	const char *flaw =
		handshake->ring.slots ? sl_offer_adopt(link, peer, &handshake->ring) : NULL;

	if (!flaw && !handshake->ring.slots &&
	    peer->credits.spent.slots != peer->credits.returned.slots)
		flaw = "a handshake without the ring that it had offered";
	if (flaw) {
		sl_link_reject(link, peer, flaw);
		return;
	}
	announce(link, peer);
	sl_peer_enter(peer, SL_PEER_UP);
	peer->attempts = 0;
	peer->outage = peer->silence = 0;
	peer->search = (struct sl_search){ .due_in = SL_SECOND, .period = SL_SECOND };
	peer->seeking = false;
	peer->fault = NULL;
	peer->fault_port = -1;
	sl_peer_replay(link, peer);
	sl_peer_make_ready(link, peer);
}

static bool take_terms(struct sl_link *link, struct sl_peer *peer,
                       const struct sl_handshake *handshake)
{
	if (!peer->granted)
		settle_terms(link, peer, handshake);
	peer->flush_word = handshake->flush;
	return sl_link_take_ack(link, peer, handshake->consumed);
}

static void on_hello(struct sl_link *link, struct sl_peer *peer, const struct sl_handshake *hello)
{
	int32_t newer = (int32_t)(hello->epoch - peer->epoch);
	unsigned atomic_lanes = hello->flags & SL_HANDSHAKE_ATOMIC_LANES ? SL_ATOMIC_LANES : 0;
	struct sl_pair pairs[SL_MAX_LANES];
	int status;

	if (!newer && peer->state == SL_PEER_ANSWERING)
		sl_handshake_send(link, peer, SL_HANDSHAKE_ACCEPT, sl_first_pair(peer));
	if (newer < 0 ||
	    (!newer && (peer->state != SL_PEER_CALLING || link->endpoint < peer->endpoint)))
		return;
	if (!sl_peer_can(peer, SL_CAP_FAILOVER) && (peer->granted || hello->lanes != 1)) {
		sl_link_reject(link, peer, "a second connection over shared memory");
		return;
	}
	sl_paths_close(link, peer);
	if (!take_terms(link, peer, hello))
		return;
	peer->epoch = hello->epoch;
	peer->wants_rma |= hello->lanes > hello->message_lanes;
	peer->wants_atomics |= atomic_lanes != 0;
	for (unsigned i = 0; i < hello->lanes; i++)
		pairs[i] = (struct sl_pair){ hello->lane[i].peer_port, hello->lane[i].port };
	status = sl_paths_open(link, peer, pairs, hello->message_lanes, atomic_lanes, hello->lanes);
	/* On shared memory the caller's segment comes with READY. */
	if (!status && !sl_peer_can(peer, SL_CAP_MAPPED))
		status = sl_paths_connect(peer, hello->lane);
	if (status) {
		falter(link, peer, status);
		return;
	}
	sl_peer_enter(peer, SL_PEER_ANSWERING);
	repeat(link, peer, SL_HANDSHAKE_ACCEPT);
}

static void on_accept(struct sl_link *link, struct sl_peer *peer, const struct sl_handshake *accept)
{
	int status;

	if (peer->state == SL_PEER_CALLING) {
		if (!take_terms(link, peer, accept))
			return;
		status = accept->lanes == peer->path_count ? sl_paths_connect(peer, accept->lane)
		                                           : -EPROTO;
		if (status) {
			falter(link, peer, status);
			return;
		}
	} else if (peer->state != SL_PEER_UP) {
		return;
	}
	sl_handshake_send(link, peer, SL_HANDSHAKE_READY, sl_first_pair(peer));
	if (peer->state == SL_PEER_CALLING)
		come_up(link, peer, accept);
}

static void on_ready(struct sl_link *link, struct sl_peer *peer, const struct sl_handshake *ready)
{
	int status = sl_peer_can(peer, SL_CAP_MAPPED) ? sl_paths_connect(peer, ready->lane) : 0;

	if (status)
		falter(link, peer, status);
	else
		come_up(link, peer, ready);
}

void sl_connect_handle(struct sl_link *link, struct sl_peer *peer, struct sl_pair pair,
                       const struct sl_handshake *handshake)
{
	bool current = handshake->epoch == peer->epoch;
	bool widens = peer->state == SL_PEER_UP && sl_peer_can(peer, SL_CAP_FAILOVER);
	bool in_lull = widens && current && handshake->flags & SL_HANDSHAKE_LULL;

	switch (handshake->type) {
	case SL_HANDSHAKE_PROBE:
		if (in_lull)
			sl_widen_send_in_lull(link, peer, SL_HANDSHAKE_ECHO, pair);
		else
			sl_handshake_send(link, peer, SL_HANDSHAKE_ECHO, pair);
		/* It has resumed; if it never calls, the outage limit must still end the wait. */
		if (peer->state == SL_PEER_PAUSED)
			sl_connect_start(link, peer);
		break;
	case SL_HANDSHAKE_ECHO:
		if (widens)
			sl_widen_on_echo(link, peer, pair, in_lull);
		else if (peer->state == SL_PEER_PROBING && sl_peer_can(peer, SL_CAP_FAILOVER))
			on_echo(link, peer, pair);
		else if (peer->state == SL_PEER_PAUSED)
			sl_connect_start(link, peer);
		break;
	case SL_HANDSHAKE_HELLO:
		on_hello(link, peer, handshake);
		break;
	case SL_HANDSHAKE_ACCEPT:
		if (current)
			on_accept(link, peer, handshake);
		break;
	case SL_HANDSHAKE_READY:
		if (current && peer->state == SL_PEER_ANSWERING)
			on_ready(link, peer, handshake);
		break;
	case SL_HANDSHAKE_CLOSING:
		peer->closing = true;
		break;
	default:
		link->knocked = true;
		if (link->closing)
			sl_handshake_send(link, peer, SL_HANDSHAKE_CLOSING, pair);
		if (sl_credits_owed(&peer->credits))
			sl_link_owe(link, peer);
	}
}

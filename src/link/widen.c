/* widen.c: remaking a connection that works, to add a rail or to replace one lane.
 *
 * That remakes the connection, which would lose the result of an adapter's atomic that is under
 * way. So once a new pair has echoed, it is probed again with SL_HANDSHAKE_LULL. Each side then
 * starts no one-sided transfer for a while, and lets those under way land before it sends its
 * datagram. A broken one-sided path beside lanes for atomics is replaced in the same way.
 */
#include "link/internal.h"

#define LONGEST_SEEK_PERIOD (256 * SL_SECOND)
#define LULL_TICKS 5

/* Returns whether all has landed. */
static bool begin_lull(struct sl_peer *peer)
{
	peer->search.lull = LULL_TICKS;
	for (unsigned i = peer->message_paths; i < peer->path_count; i++)
		if (peer->paths[i].load && !peer->paths[i].broken)
			return false;
	return true;
}

void sl_widen_send_in_lull(struct sl_link *link, struct sl_peer *peer, unsigned type,
                           struct sl_pair pair)
{
	struct sl_search *search = &peer->search;

	search->type = (uint8_t)type;
	search->pair = pair;
	search->put_off = !begin_lull(peer);
	if (!search->put_off)
		sl_handshake_send(link, peer, type | SL_IN_LULL, pair);
}

void sl_widen_send_put_off(struct sl_link *link, struct sl_peer *peer)
{
	sl_widen_send_in_lull(link, peer, peer->search.type, peer->search.pair);
}

void sl_widen_repair(struct sl_link *link, struct sl_peer *peer)
{
	if (!peer->search.repair)
		peer->search.repair = LULL_TICKS;
	sl_widen_send_in_lull(link, peer, SL_HANDSHAKE_PROBE, sl_first_pair(peer));
}

void sl_widen_on_echo(struct sl_link *link, struct sl_peer *peer, struct sl_pair pair, bool in_lull)
{
	struct sl_pair pairs[SL_MAX_PORTS];
	bool vital = !pair.peer_port && peer->search.without_first_port;

	if (peer->search.repair && in_lull && begin_lull(peer))
		sl_peer_fault(link, peer);
	if (!peer->seeking || peer->search.repair)
		return;
	peer->echoes = sl_pairing_in_use(peer);
	if (vital)
		peer->echoes &= (uint16_t)~sl_pairs_of_port(pair.port);
	peer->echoes |= sl_pair_bit(pair.port, pair.peer_port);
	if (!vital && sl_pairing_choose(link, peer, pairs) <= peer->pairs)
		return;
	if (in_lull && begin_lull(peer)) {
		sl_connect_over(link, peer, peer->echoes);
	} else if (in_lull || !peer->search.asked) {
		peer->search.asked = true;
		sl_widen_send_in_lull(link, peer, SL_HANDSHAKE_PROBE, pair);
	}
}

int sl_widen_await_first_port(const struct sl_link *link, struct sl_peer *peer)
{
	struct sl_search *search = &peer->search;

	search->wants_first_port = true;
	search->due_in = SL_MIN(search->due_in, search->without_first_port ? SL_SECOND : 0);
	return search->without_first_port < link->env->config.outage_limit ? -EAGAIN : -ENETUNREACH;
}

static void miss_first_port(const struct sl_link *link, struct sl_peer *peer, uint64_t elapsed)
{
	uint64_t limit = link->env->config.outage_limit, *missed = &peer->search.without_first_port;
	const char *name = sl_peer_is_self(peer) ? link->name : peer->name;

	if (*missed < limit && *missed + elapsed >= limit)
		sl_error(link->env,
		         "atomics to %s fail: no rail has reached its first port for %.1f s; "
		         "repair that rail, or set SLUICE_ATOMICS=cpu",
		         name, (double)limit / SL_SECOND);
	*missed += elapsed;
}

/* One of the two looks for more rails: each second for a lost one, ever more rarely otherwise. */
static void seek(struct sl_link *link, struct sl_peer *peer, bool first_port, uint64_t elapsed)
{
	struct sl_search *search = &peer->search;
	bool lost_one = peer->pairs < peer->most_pairs;

	if (!first_port &&
	    (peer->pairs >= link->port_count ||
	     (link->endpoint > peer->endpoint && peer->pairs >= sl_pairing_possible(link, peer))))
		return;
	if (search->due_in > elapsed) {
		search->due_in -= elapsed;
		return;
	}
	if (!lost_one)
		search->period = SL_MIN(4 * search->period, LONGEST_SEEK_PERIOD);
	search->due_in = search->period;
	peer->seeking = true;
	sl_pairing_broadcast(link, peer, SL_HANDSHAKE_PROBE, !lost_one);
	if (first_port)
		sl_pairing_probe_first_port(link, peer,
		                            !lost_one && search->without_first_port > SL_SECOND);
}

void sl_widen_watch(struct sl_link *link, struct sl_peer *peer, uint64_t elapsed)
{
	struct sl_search *search = &peer->search;
	bool first_port = search->wants_first_port;

	search->wants_first_port = search->asked = false;
	search->lull -= search->lull > 0;
	if (first_port)
		miss_first_port(link, peer, elapsed);
	if (search->repair && !--search->repair)
		sl_peer_fault(link, peer);
	else if (search->put_off)
		sl_widen_send_put_off(link, peer);
	else if (search->repair)
		sl_widen_repair(link, peer);
	else if (!sl_peer_is_self(peer))
		seek(link, peer, first_port, elapsed);
}

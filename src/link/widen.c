/* widen.c: adding rails to a connection that works.
 *
 * That remakes the connection, which would leave the outcome of an adapter's atomic unknown. So
 * each side begins a lull, in which it starts none, and lets those under way land: the one before
 * it echoes, and the other before it calls.
 */
#include "link/internal.h"

#define LONGEST_SEEK_PERIOD (256 * SL_SECOND)
/* The caller may use up one of these on its own atomics. */
#define LULL_TICKS 3

static bool has_atomic(const struct sl_list *posts)
{
	sl_list_each (node, posts)
		if (sl_post_of(node)->work.opcode >= SL_WORK_FETCH_ADD)
			return true;
	return false;
}

/* Returns whether all atomics have landed. */
static bool begin_lull(struct sl_peer *peer)
{
	peer->search.lull = LULL_TICKS;
	for (unsigned i = peer->message_paths; i < peer->path_count; i++)
		if (has_atomic(&peer->paths[i].flying) || has_atomic(&peer->paths[i].waiting))
			return false;
	return true;
}

static void echo_if_landed(struct sl_link *link, struct sl_peer *peer)
{
	if (!begin_lull(peer))
		return;
	for (uint8_t port = 0; port < SL_MAX_PORTS; port++)
		for (uint8_t peer_port = 0; peer_port < SL_MAX_PORTS; peer_port++)
			if (peer->search.unanswered & sl_pair_bit(port, peer_port))
				sl_handshake_send(link, peer, SL_HANDSHAKE_ECHO,
				                  (struct sl_pair){ port, peer_port });
	peer->search.unanswered = 0;
}

void sl_widen_on_probe(struct sl_link *link, struct sl_peer *peer, struct sl_pair pair)
{
	peer->search.unanswered |= sl_pair_bit(pair.port, pair.peer_port);
	echo_if_landed(link, peer);
}

void sl_widen_on_echo(struct sl_link *link, struct sl_peer *peer, struct sl_pair pair)
{
	uint16_t wanted = sl_pairing_in_use(peer);
	struct sl_pair pairs[SL_MAX_PORTS];
	bool vital = !pair.peer_port && peer->search.without_first_port;

	if (!peer->seeking)
		return;
	if (vital)
		wanted &= (uint16_t)~sl_pairs_of_port(pair.port);
	peer->echoes = wanted |= sl_pair_bit(pair.port, pair.peer_port);
	if (!vital && sl_pairing_choose(link, peer, pairs) <= peer->pairs)
		return;
	if (begin_lull(peer))
		sl_connect_over(link, peer, wanted);
	else
		peer->search.found = wanted;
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

	if (*missed < limit && *missed + elapsed >= limit)
		sl_error(
			link->env,
			"atomics to %s fail: no rail has reached its first port for %.1f s; repair "
			"that rail, or set SLUICE_ATOMICS=cpu",
			sl_peer_is_self(peer) ? link->name : peer->name, (double)limit / SL_SECOND);
	*missed += elapsed;
}

/* One of the two looks for more rails: each second for a lost one, ever more rarely otherwise. */
static void seek(struct sl_link *link, struct sl_peer *peer, bool first_port, uint64_t elapsed)
{
	struct sl_search *search = &peer->search;
	bool lost_one = peer->pairs < peer->most_pairs;

	if (!first_port &&
	    (peer->pairs >= link->rail_count ||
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
	uint16_t found = search->found;

	search->wants_first_port = false;
	search->found = 0;
	search->lull -= search->lull > 0;
	if (first_port)
		miss_first_port(link, peer, elapsed);
	if (sl_peer_is_self(peer))
		return;
	if (search->unanswered)
		echo_if_landed(link, peer);
	if (found && begin_lull(peer))
		sl_connect_over(link, peer, found);
	else
		seek(link, peer, first_port, elapsed);
}

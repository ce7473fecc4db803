/* pairing.c: which of our ports goes with which of a peer's. Only an echo proves a pair. */
#include "connection/internal.h"

static int affinity(const struct sl_link *link, const struct sl_peer *peer, unsigned port,
                    unsigned peer_port)
{
	const struct sl_rail *rail = link->rails[port];

	if (!rail->up || !peer->contact.rails[peer_port].kind)
		return -1;
	return rail->ops->affinity(rail, &peer->contact.rails[peer_port]);
}

uint64_t sl_pairing_in_use(const struct sl_peer *peer)
{
	uint64_t pairs = 0;

	sl_peer_each_path (path, peer, SL_FOR_MESSAGES)
		pairs |= sl_pair_bit(path->port, path->peer_port);
	return pairs;
}

static bool both_free(uint64_t taken, unsigned port, unsigned peer_port)
{
	for (unsigned other = 0; other < SL_MAX_PORTS; other++)
		if (taken & (sl_pair_bit(port, other) | sl_pair_bit(other, peer_port)))
			return false;
	return true;
}

/* Whether neither port has a better partner. Finding an unlikely address can take seconds. */
static bool likely_pair(const struct sl_link *link, const struct sl_peer *peer, unsigned port,
                        unsigned peer_port)
{
	int own = affinity(link, peer, port, peer_port);

	for (unsigned other = 0; other < SL_MAX_PORTS; other++)
		if (affinity(link, peer, port, other) > own ||
		    (other < link->port_count && affinity(link, peer, other, peer_port) > own))
			return false;
	return true;
}

static void send_if_fit(struct sl_link *link, struct sl_peer *peer, unsigned type,
                        struct sl_pair pair, bool however_unlikely)
{
	uint64_t proven = peer->contact.proven |
	                  sl_pair_bit(peer->datagrams.pair.port, peer->datagrams.pair.peer_port);

	if (affinity(link, peer, pair.port, pair.peer_port) >= 0 &&
	    (however_unlikely || proven & sl_pair_bit(pair.port, pair.peer_port) ||
	     likely_pair(link, peer, pair.port, pair.peer_port)))
		sl_handshake_send(link, peer, type, pair);
}

void sl_pairing_broadcast(struct sl_link *link, struct sl_peer *peer, unsigned type, bool all)
{
	uint64_t taken = peer->up ? sl_pairing_in_use(peer) : 0;

	for (uint8_t port = 0; port < (uint8_t)link->port_count; port++)
		for (uint8_t peer_port = 0; peer_port < SL_MAX_PORTS; peer_port++)
			if (both_free(taken, port, peer_port))
				send_if_fit(link, peer, type, (struct sl_pair){ port, peer_port },
				            all);
	if (!(peer->up && sl_peer_first_path(peer)) && sl_fallback_is_due(link, peer))
		sl_handshake_send(link, peer, type, SL_STREAM_PAIR);
}

void sl_pairing_probe_first_port(struct sl_link *link, struct sl_peer *peer, bool all)
{
	for (unsigned i = 0; i < sl_adapter_pairs(peer); i++)
		send_if_fit(link, peer, SL_HANDSHAKE_PROBE,
		            (struct sl_pair){ peer->paths[SL_FOR_MESSAGES][i].port, 0 }, all);
}

unsigned sl_pairing_choose(const struct sl_link *link, const struct sl_peer *peer,
                           struct sl_pair *pairs)
{
	uint64_t echoes = peer->connection->echoes, taken = 0;
	unsigned count = 0;

	/* A port that has just failed may pass only datagrams: it waits for a failback. */
	if (echoes & ~peer->connection->suspect)
		echoes &= ~peer->connection->suspect;
	for (unsigned port = 0; port < link->port_count; port++) {
		int best = -1;

		for (unsigned step = 0; step < SL_MAX_PORTS; step++) {
			unsigned peer_port = (port + step) % SL_MAX_PORTS;

			if (!(echoes & sl_pair_bit(port, peer_port)) ||
			    !both_free(taken, port, peer_port) ||
			    affinity(link, peer, port, peer_port) <= best)
				continue;
			best = affinity(link, peer, port, peer_port);
			pairs[count] = (struct sl_pair){ (uint8_t)port, (uint8_t)peer_port };
		}
		if (best >= 0)
			taken |= sl_pair_bit(port, pairs[count++].peer_port);
	}
	if (!count && peer->connection->stream_echoed)
		pairs[count++] = SL_STREAM_PAIR;
	return count;
}

static bool find_likely_pair(const struct sl_link *link, const struct sl_peer *peer,
                             struct sl_pair *pair)
{
	for (pair->port = 0; pair->port < (uint8_t)link->port_count; pair->port++)
		for (pair->peer_port = 0; pair->peer_port < SL_MAX_PORTS; pair->peer_port++)
			if (affinity(link, peer, pair->port, pair->peer_port) >= 0 &&
			    likely_pair(link, peer, pair->port, pair->peer_port))
				return true;
	return false;
}

bool sl_pairing_is_conceivable(const struct sl_link *link, const struct sl_peer *peer)
{
	return find_likely_pair(link, peer, &(struct sl_pair){ 0 });
}

struct sl_pair sl_pairing_guess(const struct sl_link *link, const struct sl_peer *peer)
{
	struct sl_pair pair;

	if (find_likely_pair(link, peer, &pair))
		return pair;
	if (sl_domain_with(link->attr.domains, SL_CAP_STREAM) &&
	    (sl_peer_has_port(peer, SL_STREAM_PORT) ||
	     !sl_domain_with(link->attr.domains, SL_CAP_RDMA)))
		return SL_STREAM_PAIR;
	return (struct sl_pair){ 0 };
}

unsigned sl_pairing_possible(const struct sl_link *link, const struct sl_peer *peer)
{
	unsigned ours = 0, theirs = 0;

	for (unsigned port = 0; port < SL_MAX_PORTS; port++) {
		ours += port < link->port_count && link->rails[port]->up;
		theirs += peer->contact.rails[port].kind != 0;
	}
	return SL_MIN(ours, theirs);
}

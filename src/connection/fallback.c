/* fallback.c: when a peer is reached by the stream device, and saying so. */
#include "connection/internal.h"

/* The adapters get this long to answer, so that a burst of loss sends nobody the slow way. */
uint64_t sl_fallback_delay(const struct sl_link *link)
{
	return SL_MIN(SL_SECOND, link->env->config.outage_limit / 4);
}

bool sl_fallback_is_due(const struct sl_link *link, const struct sl_peer *peer)
{
	if (!sl_link_stream(link) || !sl_peer_has_port(peer, SL_STREAM_PORT))
		return false;
	return peer->datagrams.pair.port == SL_STREAM_PORT ||
	       !sl_pairing_is_conceivable(link, peer) ||
	       peer->contact.outage >= sl_fallback_delay(link);
}

static const char *cause(const struct sl_link *link, const struct sl_peer *peer)
{
	bool ours = false, theirs = false;

	if (!link->port_count)
		return link->attr.domains->passed_over;
	for (unsigned port = 0; port < SL_MAX_PORTS; port++) {
		ours |= port < link->port_count && link->rails[port]->up;
		theirs |= sl_peer_has_port(peer, port);
	}
	if (!theirs)
		return "it offers no RDMA port; run sluice-info on its node";
	if (!ours)
		return "every RDMA port here is down; check the cables and the switch";
	if (!sl_pairing_is_conceivable(link, peer))
		return "its adapter is on another fabric; run sluice-info on both nodes";
	return "it does not answer on any RDMA rail; test the link with sluice-perf";
}

void sl_fallback_note(struct sl_link *link, struct sl_peer *peer, bool quietly)
{
	if (peer->contact.fell_back || (!link->port_count && !link->attr.domains->passed_over[0]))
		return;
	peer->contact.fell_back = true;
	link->stats.fallbacks++;
	if (quietly)
		return;
	sl_log(link->env, link->cm.told_fallback ? SLUICE_LOG_INFO : SLUICE_LOG_WARN,
	       "peer %s is reached by %s, which is slower than RDMA: %s", sl_peer_name(peer),
	       sl_link_stream(link)->label, cause(link, peer));
	link->cm.told_fallback = true;
}

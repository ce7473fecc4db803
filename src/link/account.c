#include "link/account.h"

#include <errno.h>

#include "base/ledger.h"

_Static_assert(SL_BOARD_DEVICES == SL_MAX_RAILS && SL_BOARD_NAME_SIZE == SL_NAME_SIZE,
               "a board has a device for each rail, and a peer's whole name");

/* NULL for a rail that has never had one. The mapped device is listed even where it is not in use.
 */
static const char *device_of(const struct sl_link *link, unsigned rail)
{
	for (unsigned id = 0; rail == SL_LOCAL_RAIL && id < SL_DEVICE_COUNT; id++)
		if (sl_devices[id]->caps & SL_CAP_MAPPED)
			return sl_devices[id]->name;
	return link->devices[rail][0] ? link->devices[rail] : NULL;
}

/* What each device has sent beyond `before`. The mapped one comes first. */
static size_t bytes_since(const struct sl_link *link, const uint64_t before[SL_MAX_RAILS],
                          struct sl_device_bytes devices[SL_MAX_RAILS])
{
	size_t count = 0;

	for (unsigned n = 0; n < SL_MAX_RAILS; n++) {
		const unsigned rail = (SL_LOCAL_RAIL + n) % SL_MAX_RAILS;

		devices[count] = (struct sl_device_bytes){ device_of(link, rail),
			                                   link->bytes_sent[rail] - before[rail] };
		count += devices[count].device != NULL;
	}
	return count;
}

size_t sl_link_bytes_sent(const struct sl_link *link, struct sl_device_bytes devices[SL_MAX_RAILS])
{
	static const uint64_t none[SL_MAX_RAILS];

	return bytes_since(link, none, devices);
}

struct sl_board_party sl_account_party(const struct sl_link *link, const struct sl_peer *peer)
{
	bool self = !peer || peer->self;
	uint32_t rank = self ? link->rank : peer->rank;
	struct sl_board_party party = { .endpoint = self ? link->endpoint : peer->contact.endpoint,
		                        .rank = rank > INT32_MAX ? SL_NO_RANK : (int32_t)rank - 1 };

	memcpy(party.name, self ? link->name : peer->name, sizeof(party.name));
	return party;
}

static enum sl_board_way way_of(const struct sl_peer *peer)
{
	if (peer->self)
		return SL_BOARD_SELF;
	if (peer->status)
		return peer->status == -EPIPE ? SL_BOARD_CLOSED : SL_BOARD_LOST;
	if (peer->away)
		return SL_BOARD_PAUSED;
	if (!peer->up)
		return peer->wanted ? SL_BOARD_CONNECTING : SL_BOARD_UNUSED;
	if (sl_peer_on_datagrams(peer))
		return SL_BOARD_DATAGRAMS;
	return peer->credits.limit.slots ? SL_BOARD_RING : SL_BOARD_CHANNEL;
}

static struct sl_board_peer describe_peer(const struct sl_link *link, const struct sl_peer *peer)
{
	struct sl_board_peer shown = { .who = sl_account_party(link, peer),
		                       .traffic = peer->traffic,
		                       .way = way_of(peer),
		                       .undelivered = !sl_credits_all_returned(&peer->credits) };

	if (shown.way == SL_BOARD_DATAGRAMS)
		shown.devices = (uint16_t)(1U << peer->datagrams.pair.port);
	sl_peer_each_path (path, peer, SL_FOR_MESSAGES)
		shown.devices |= path->lane ? 1U << path->rail : 0;
	return shown;
}

uint32_t sl_account_peers(const struct sl_link *link, struct sl_board_peer *peers, uint32_t most)
{
	uint32_t count = 0;

	for (const struct sl_list *node = link->watched.next;
	     node != &link->watched && count < most; node = node->next)
		peers[count++] = describe_peer(link, SL_OWNER(node, struct sl_peer, watch));
	for (const struct sl_peer *peer = sl_link_peer_after(link, &link->contacted);
	     peer && count < most; peer = sl_link_peer_after(link, &peer->contacted))
		if (!peer->watched)
			peers[count++] = describe_peer(link, peer);
	return count;
}

/* Returns whether anything is new. A peer's rank may come after its last bytes have gone. */
static bool report_peer(const struct sl_link *link, struct sl_totals *totals,
                        const struct sl_peer *peer)
{
	struct sl_board_party who = sl_account_party(link, peer);

	return (peer->traffic.sent || peer->traffic.fetched) &&
	       sl_totals_set_peer(totals, link->endpoint, who.endpoint, who.rank, peer->traffic);
}

void sl_account_report(struct sl_link *link)
{
	const uint64_t *counts = (const uint64_t *)&link->stats;
	uint64_t *reported = (uint64_t *)&link->reported;
	struct sl_device_bytes fresh[SL_MAX_RAILS];
	struct sl_totals *totals;
	bool changed;

	if (!link->keeps_ledger)
		return;
	/* Sleeps go on in a job that hangs, and are no reason to write. */
	changed = memcmp(counts, reported, offsetof(struct sl_stats, sleeps)) != 0 ||
	          memcmp(link->bytes_sent, link->bytes_reported, sizeof(link->bytes_sent)) != 0;
	totals = sl_ledger_lock();
	for (size_t i = 0; i < SL_COUNT(totals->counts); i++)
		totals->counts[i] += counts[i] - reported[i];
	for (unsigned i = 0; i < SL_SIZE_CLASSES; i++)
		totals->sizes[i] += link->sizes[i];
	for (size_t i = 0, count = bytes_since(link, link->bytes_reported, fresh); i < count; i++)
		sl_totals_add_device(totals, fresh[i]);
	sl_list_each (node, &link->watched)
		changed |= report_peer(link, totals, SL_OWNER(node, struct sl_peer, watch));
	sl_ledger_unlock(changed);
	link->reported = link->stats;
	memcpy(link->bytes_reported, link->bytes_sent, sizeof(link->bytes_sent));
	memset(link->sizes, 0, sizeof(link->sizes));
}

void sl_account_open(struct sl_link *link)
{
	link->rank = (uint32_t)(sl_job_of(link->env).rank + 1);
	link->keeps_ledger = link->env->config.stats[0];
	if (link->keeps_ledger)
		sl_ledger_open(link->env, link->endpoint);
}

void sl_account_close(struct sl_link *link)
{
	sl_account_report(link);
	if (link->keeps_ledger)
		sl_ledger_close();
}

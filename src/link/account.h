/* account.h: what a link counts of its traffic, for the ledger and the board. */
#ifndef SL_LINK_ACCOUNT_H
#define SL_LINK_ACCOUNT_H

#include "base/board.h"
#include "link/link.h"

void sl_account_open(struct sl_link *link);
void sl_account_close(struct sl_link *link);

/* For an operation that has been accepted. */
SL_INLINE void sl_account(struct sl_link *link, struct sl_peer *peer, size_t length, bool fetches)
{
	*(fetches ? &peer->traffic.fetched : &peer->traffic.sent) += length;
	if (sl_unlikely(link->keeps_ledger))
		link->sizes[sl_size_class(length)]++;
}

/* Tells the ledger what is new. Any use makes a peer watched, so this looks at no others, and must
 * come before a census. */
void sl_account_report(struct sl_link *link);

/* Returns how many it has filled in. An adapter has one for each port. */
size_t sl_link_bytes_sent(const struct sl_link *link, struct sl_device_bytes devices[SL_MAX_RAILS]);

/* Of this end, with a NULL `peer`. */
struct sl_board_party sl_account_party(const struct sl_link *link, const struct sl_peer *peer);
/* Those that have a record, the watched ones first. Returns how many it has filled in. */
uint32_t sl_account_peers(const struct sl_link *link, struct sl_board_peer *peers, uint32_t most);

#endif

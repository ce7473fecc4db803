/* census.c: which peers the caller is waiting for. The others need no watching. */
#include "link/account.h"
#include "transport/deliver.h"

void sl_mark_awaited(sluice_endpoint *endpoint)
{
	const struct sl_table *table = &endpoint->link.table;

	endpoint->link.cm.has_paused_peer = false;
	for (size_t i = 0; i < SL_COUNT(endpoint->matchers); i++)
		sl_list_each (node, &endpoint->matchers[i].posted)
			if (sl_request_of(node)->done.peer != SLUICE_ANY_PEER)
				table->peers[sl_request_of(node)->done.peer]->delivery.awaited =
					true;
}

void sl_take_census(sluice_endpoint *endpoint)
{
	struct sl_peer *peer;

	sl_account_report(&endpoint->link);
	sl_mark_awaited(endpoint);
	sl_rma_mark_awaited(endpoint->rma);
	sl_census_begin(&endpoint->link);
	while ((peer = sl_census_next(&endpoint->link))) {
		sl_rma_let_go(endpoint->rma, peer);
		sl_peer_rest(&endpoint->link, peer);
	}
}

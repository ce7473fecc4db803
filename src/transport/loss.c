/* loss.c: what becomes of the operations that waited for a peer that is gone.
 *
 * After a clean close, receives from that peer stay posted: a correct program may cancel them.
 */
#include <errno.h>

#include "link/send.h"
#include "transport/deliver.h"

static void fail_request(sluice_endpoint *endpoint, struct sl_peer *peer,
                         struct sl_request *request)
{
	int status = peer->status;

	switch (request->state) {
	case SL_REQUEST_IDLE:
	case SL_REQUEST_UNEXPECTED:
	case SL_REQUEST_CLAIMED:
		return;
	case SL_REQUEST_POSTED:
		if (status != -EPIPE)
			sl_receive_withdraw(endpoint, request, status);
		return;
	case SL_REQUEST_QUEUED:
		/* A receive that only had to release its sender has all its bytes. */
		if (request->out.type == SL_MESSAGE_CTS &&
		    request->out.next_state == SL_REQUEST_IDLE)
			status = request->done.status;
		break;
	default:
		break;
	}
	/* A receiver may close as soon as it has the last byte, before it is asked to confirm. */
	if (request->traits & SL_TRAIT_CONFIRMED && sl_link_was_delivered(peer, request))
		status = request->done.status;
	peer->delivery.dropped |= status && !(request->traits & SL_TRAIT_INTERNAL) &&
	                          request->done.flags & SLUICE_SEND;
	if (request->traits & SL_TRAIT_RENDEZVOUS)
		sl_rndv_abandon(&endpoint->rndv, request);
	sl_request_fail(&endpoint->requests, request, status);
}

void sl_fail_peer(sluice_endpoint *endpoint, struct sl_peer *peer)
{
	struct sl_requests *requests = &endpoint->requests;
	bool pending = sl_backlog_drop(&peer->backlog) || peer->status != -EPIPE ||
	               peer->rndv.transfers || peer->delivery.arriving ||
	               peer->delivery.unconfirmed || !sl_rma_idle(endpoint->rma, peer);

	sl_connection_forget(&endpoint->link, peer);
	sl_rma_lose(endpoint->rma, peer);
	for (uint32_t id = 0; pending && id < requests->total; id++) {
		struct sl_request *request = sl_request_by_id(requests, id);

		if (request && request->done.peer == peer->index)
			fail_request(endpoint, peer, request);
	}
	peer->delivery.arriving = NULL;
	peer->delivery.unconfirmed = 0;
	sl_rndv_lose(&endpoint->rndv, peer);
	sl_gpu_shares_forget(&endpoint->gpu, peer->index);
	if (peer->status == -EPIPE)
		sl_expect_orphans(endpoint);
}

void sl_loss_reported(sluice_endpoint *endpoint, const struct sluice_completion *failed)
{
	const struct sl_table *table = &endpoint->link.table;
	struct sl_peer *peer = failed->peer < table->count ? table->peers[failed->peer] : NULL;

	if (peer && peer->status == failed->status)
		peer->delivery.dropped = false;
}

int sl_loss_unreported(const sluice_endpoint *endpoint)
{
	const struct sl_table *table = &endpoint->link.table;

	for (uint32_t index = 0; index < table->count; index++) {
		const struct sl_peer *peer = table->peers[index];

		if (!peer || !peer->delivery.dropped)
			continue;
		sl_warn(endpoint->link.env,
		        "closing with sends lost: peer %s %s before it had acknowledged them; find "
		        "out why that rank left early",
		        sl_peer_name(peer), peer->status == -EPIPE ? "closed" : "was lost");
		return peer->status;
	}
	return 0;
}

void sl_expect_orphans(sluice_endpoint *endpoint)
{
	const struct sl_env *env = endpoint->link.env;

	if (env->config.stall_warning)
		endpoint->orphans_at = sl_now(env) + env->config.stall_warning;
}

void sl_report_orphans(sluice_endpoint *endpoint)
{
	const struct sl_link *link = &endpoint->link;

	if (!endpoint->orphans_at || sl_now(link->env) < endpoint->orphans_at)
		return;
	endpoint->orphans_at = 0;
	for (size_t i = 0; i < SL_COUNT(endpoint->matchers); i++) {
		sl_list_each (node, &endpoint->matchers[i].posted) {
			uint32_t index = sl_request_of(node)->done.peer;

			if (index == SLUICE_ANY_PEER || !link->table.peers[index]->status)
				continue;
			sl_warn(link->env,
			        "a receive waits for peer %s, which has closed; cancel it, or find "
			        "out why that rank left early",
			        link->table.peers[index]->name);
			return;
		}
	}
}

#include "link/early.h"

struct sl_early *sl_early_find(struct sl_peer *peer, uint16_t sequence, struct sl_list **next)
{
	struct sl_list *node = peer->early.previous;

	while (node != &peer->early && sl_sequence_before(sequence, sl_early_of(node)->sequence))
		node = node->previous;
	*next = node->next;
	return node != &peer->early && sl_early_of(node)->sequence == sequence ? sl_early_of(node)
	                                                                       : NULL;
}

struct sl_early *sl_early_add(struct sl_link *link, struct sl_peer *peer, struct sl_list *next,
                              uint16_t sequence, uint32_t size, unsigned port)
{
	struct sl_early *early = sl_alloc(link->env, sizeof(*early) + size);

	if (!early)
		return NULL;
	*early = (struct sl_early){ .sequence = sequence,
		                    .size = (uint16_t)size,
		                    .port = (uint8_t)port };
	sl_list_append(next, &early->node);
	peer->early_count++;
	link->stats.reordered += sequence != sl_counts_sequence(peer->credits.consumed);
	return early;
}

void sl_early_drop_first(struct sl_link *link, struct sl_peer *peer)
{
	sl_free(link->env, sl_early_of(sl_list_pop(&peer->early)));
	peer->early_count--;
	sl_early_review(link, peer);
}

/* A packet on a lane may be waiting for a ring frame, which only polling finds. One that came as
 * datagrams waits for more of those, and so need not keep the link busy. */
void sl_early_review(struct sl_link *link, struct sl_peer *peer)
{
	const struct sl_early *first = sl_early_of(peer->early.next);

	if (!peer->early_count ||
	    (sl_peer_on_datagrams(peer) &&
	     (first->missing || first->sequence != sl_counts_sequence(peer->credits.consumed)))) {
		sl_list_remove(&peer->reordering);
		return;
	}
	sl_list_append_once(&link->reordering, &peer->reordering);
	link->busy = true;
}

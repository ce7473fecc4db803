/* lines.c: where a sender puts a mapped peer's cache lines, where the tuning asks. */
#include "link/ring/write.h"

/* Claiming more would push the caller's own data out of its cache. */
#define CLAIMED_VBUFS 4

static void claim(const uint8_t *start, uint32_t size)
{
	for (uint32_t at = 0; at < size; at += SL_CACHE_LINE)
		sl_prefetch_for_write(start + at);
}

void sl_lines_after_frame(const struct sl_peer *peer, const uint8_t *frame, uint32_t size)
{
	unsigned in_flight = (uint16_t)(peer->credits.spent.slots - peer->credits.returned.slots);

	/* In a stream the writer is the bottleneck, and this would halve its speed. */
	if (in_flight == 1)
		for (uint32_t at = SL_CACHE_LINE; at < SL_HEAD_SIZE + size; at += SL_CACHE_LINE)
			sl_demote(frame + at);
	if (in_flight < peer->writer.shape.slots)
		claim((const uint8_t *)(uintptr_t)sl_next_slot(peer) + SL_CACHE_LINE,
		      SL_HEAD_SIZE + size - SL_CACHE_LINE);
}

void sl_lines_after_message(const struct sl_link *link, const struct sl_peer *peer)
{
	unsigned count = 0;

	if (!sl_peer_can(peer, SL_CAP_MAPPED) || !link->tuning.moves_lines)
		return;
	sl_list_each (node, &peer->held) {
		const struct sl_vbuf *coming = sl_vbuf_rested_next(peer->pool, count);

		if (!coming || count++ == CLAIMED_VBUFS)
			return;
		claim(coming->data, SL_HEAD_SIZE + sl_vbuf_of(node)->length);
	}
}

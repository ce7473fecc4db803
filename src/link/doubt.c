#include "link/doubt.h"

void sl_doubt_note(const struct sl_path *path, struct sl_post *post)
{
	struct sl_one_sided_post *cancelled = SL_OWNER(post, struct sl_one_sided_post, post);

	cancelled->epoch = path->peer->epoch;
	cancelled->least = path->packets_completed;
	cancelled->most = path->packets;
	cancelled->mtu = path->lane->mtu;
	cancelled->lane = path->place - SL_MAX_MESSAGE_LANES;
}

/* A connection that carried nothing leaves the older counts, which the peer may not have yet. */
void sl_doubt_count_accepted(struct sl_peer *peer)
{
	struct sl_wire_accepted accepted = { .epoch = peer->epoch };
	uint32_t any = 0;

	sl_peer_each_path (path, peer, SL_FOR_TRANSFERS)
		any |= accepted.packets[path->place - SL_MAX_MESSAGE_LANES] =
			path->lane->rail->ops->stop_lane(path->lane);
	if (any)
		peer->accepted_here = accepted;
}

void sl_doubt_learn(struct sl_peer *peer, const struct sl_wire_accepted *accepted)
{
	if ((int32_t)(accepted->epoch - peer->accepted_there.epoch) > 0)
		peer->accepted_there = *accepted;
}

/* A path's load keeps `most - least` within the 24 bits. */
int64_t sl_doubt_landed(const struct sl_peer *peer, const struct sl_one_sided_post *cancelled)
{
	const struct sl_post *post = &cancelled->post;
	uint32_t told = peer->accepted_there.packets[cancelled->lane];
	uint32_t more = (told - cancelled->least) & SL_24_BITS;
	int64_t before = (int32_t)(post->first_packet - cancelled->least);

	if (!post->was_posted)
		return 0;
	if (before < 0)
		return post->length;
	if (!told || peer->accepted_there.epoch != cancelled->epoch ||
	    more > cancelled->most - cancelled->least)
		return -1;
	return SL_MIN(SL_MAX(more - before, 0) * cancelled->mtu, post->length);
}

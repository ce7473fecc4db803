#include "link/sendq.h"

#include <errno.h>

#include "link/doubt.h"
#include "link/internal.h"

static bool awaits_response(const struct sl_post *post)
{
	return post->owner != SL_POST_VBUF && post->work.opcode >= SL_WORK_READ;
}

static bool is_transferred_write(const struct sl_post *post)
{
	return post->owner != SL_POST_VBUF && post->work.opcode == SL_WORK_WRITE;
}

static uint32_t packets_of(const struct sl_path *path, const struct sl_post *post)
{
	return (SL_MAX(post->length, 1) - 1) / path->lane->mtu + 1;
}

static struct sl_vbuf *vbuf_of(struct sl_post *post)
{
	return SL_OWNER(post, struct sl_vbuf, post);
}

void sl_sendq_push(struct sl_link *link, struct sl_path *path, struct sl_post *post)
{
	link->stats.ext_queued += path->waiting_count >= sl_sendq_room(path);
	post->was_posted = false;
	post->status = 0;
	sl_list_append(&path->waiting, &post->node);
	path->waiting_count++;
}

/* A read returns only after the writes before it on its lane have reached memory. One at a time
 * serves all that were posted meanwhile. */
static void flush_writes(struct sl_link *link, struct sl_path *path)
{
	path->flush_again = path->flushing;
	if (path->flushing)
		return;
	path->flushing = true;
	sl_sendq_push(link, path, &path->flush);
}

void sl_sendq_transfer(struct sl_link *link, struct sl_path *path, struct sl_post *post)
{
	path->load += post->length;
	sl_sendq_push(link, path, post);
	if (is_transferred_write(post))
		flush_writes(link, path);
	sl_sendq_flush(link, path);
}

static void give_back(struct sl_link *link, struct sl_path *path, struct sl_post *post)
{
	if (post->owner == SL_POST_VBUF) {
		sl_vbuf_release(path->peer->pool, vbuf_of(post));
		return;
	}
	if (post->owner == SL_POST_FLUSH)
		return;
	path->load -= post->length;
	sl_list_append(&link->finished, &post->node);
	link->busy = true;
}

/* Moves the next chain from the waiting posts to the flying ones. */
static unsigned take_chain(struct sl_link *link, struct sl_path *path, struct sl_post **posts)
{
	unsigned room = SL_MIN(sl_sendq_room(path), SL_CHAIN_MAX), count = 0;
	bool needed = false;

	while (count < room && path->waiting_count) {
		struct sl_post *post = sl_post_of(path->waiting.next);

		if (awaits_response(post) && path->reads >= path->lane->max_reads)
			break;
		path->reads += awaits_response(post);
		path->waiting_count--;
		sl_list_unlink(&post->node);
		sl_list_append(&path->flying, &post->node);
		if (post->owner == SL_POST_VBUF) {
			sl_emit_seal(link, path, vbuf_of(post));
			needed |= !(post->work.flags & SL_WORK_INLINE);
		} else {
			post->first_packet = path->packets;
			path->packets += packets_of(path, post);
			post->work.flags |= awaits_response(post) ? SL_WORK_SIGNALLED : 0;
			needed = true;
		}
		post->was_posted = true;
		posts[count++] = post;
		post->number = path->lane->posted + count;
	}
	if (count)
		posts[count - 1]->work.flags |= sl_sendq_signal(path, count, needed);
	return count;
}

void sl_sendq_flush(struct sl_link *link, struct sl_path *path)
{
	while (path->waiting_count && !path->broken && !path->peer->halted) {
		struct sl_post *posts[SL_CHAIN_MAX];
		const struct sl_work *chain[SL_CHAIN_MAX];
		unsigned count = take_chain(link, path, posts);

		if (!count) {
			sl_list_append_once(&link->stalled, &path->stalled);
			return;
		}
		for (unsigned i = 0; i < count; i++)
			chain[i] = &posts[i]->work;
		if (sl_lane_post(path->lane, chain, count)) {
			sl_path_fault(link, path, SL_POST_REFUSED);
			break;
		}
		/* A stream's completion wakes nobody, so a caller must poll again before it sleeps.
		 */
		if (path->port == SL_STREAM_PORT) {
			link->events++;
			sl_link_hurry(link, path->lane->rail);
		}
		for (unsigned i = 0; i < count; i++) {
			if (posts[i]->owner != SL_POST_VBUF)
				continue;
			sl_emit_departed(link, vbuf_of(posts[i]));
			if (posts[i]->work.flags & SL_WORK_INLINE) {
				sl_list_unlink(&posts[i]->node);
				give_back(link, path, posts[i]);
			}
		}
	}
	sl_list_remove(&path->stalled);
}

/* Recent transfers weigh most. */
static void measure(struct sl_link *link, struct sl_path *path, uint64_t bytes)
{
	uint64_t now = sl_now(link->env);

	path->moved += bytes;
	path->moving_time += now - path->moving_since;
	path->moving_since = now;
	if (path->moved > 32 * link->env->config.rndv_chunk) {
		path->moved /= 2;
		path->moving_time /= 2;
	}
}

static void succeed(struct sl_link *link, struct sl_path *path, struct sl_post *post)
{
	path->reads -= awaits_response(post);
	sl_list_unlink(&post->node);
	if (post->owner != SL_POST_VBUF)
		path->packets_completed = post->first_packet + packets_of(path, post);
	if (is_transferred_write(post)) {
		sl_list_append(&path->unflushed, &post->node);
		return;
	}
	if (post->owner != SL_POST_FLUSH) {
		give_back(link, path, post);
		return;
	}
	while (!sl_list_empty(&path->unflushed))
		give_back(link, path, sl_post_of(sl_list_pop(&path->unflushed)));
	path->flushing = false;
	if (path->flush_again) {
		flush_writes(link, path);
		sl_list_append_once(&link->stalled, &path->stalled);
		link->busy = true;
	}
}

/* Returns whether the request that the peer's adapter refused was the caller's own. */
static bool take_refusal(struct sl_link *link, struct sl_path *path, uint32_t number)
{
	struct sl_post *refused = NULL;

	sl_list_each (node, &path->flying) {
		struct sl_post *post = sl_post_of(node);

		if (post->number == number &&
		    (post->owner == SL_POST_RNDV || post->owner == SL_POST_RMA))
			refused = post;
		/* The adapter stopped there, unless it was a read, which others may pass. */
		else if (refused && refused->work.opcode != SL_WORK_READ)
			post->was_posted = false;
	}
	if (!refused)
		return false;
	refused->status = -EACCES;
	path->reads -= awaits_response(refused);
	sl_list_unlink(&refused->node);
	give_back(link, path, refused);
	return true;
}

static void complete(struct sl_link *link, const struct sl_send_completion *completion)
{
	struct sl_path *path = completion->lane->owner;
	uint64_t load = path->load;

	while (!sl_list_empty(&path->flying) &&
	       (int32_t)(path->lane->completed - sl_post_of(path->flying.next)->number) >= 0)
		succeed(link, path, sl_post_of(path->flying.next));
	path->rail_is_sound |= completion->status == -ECANCELED && !path->broken;
	if (completion->status == -EACCES && take_refusal(link, path, completion->failed))
		sl_path_fault(link, path, NULL);
	else if (completion->status)
		sl_path_fault(link, path, completion->failure);
	else if (path->peer->pairs > 1 && load != path->load)
		measure(link, path, load - path->load);
}

void sl_sendq_complete(struct sl_link *link, struct sl_rail *rail)
{
	struct sl_send_completion completion;
	uint32_t room = rail->cq_room;

	while (sl_rail_next_completion(rail, &completion)) {
		complete(link, &completion);
		if (!rail->signals)
			break;
	}
	if (rail->cq_room != room) {
		link->events++;
		link->busy |= !sl_list_empty(&link->stalled) || !sl_list_empty(&link->starved);
	}
}

void sl_sendq_cancel(struct sl_link *link, struct sl_path *path)
{
	sl_list_remove(&path->stalled);
	sl_list_splice(&path->unflushed, &path->flying);
	sl_list_splice(&path->unflushed, &path->waiting);
	sl_list_each_safe (node, &path->unflushed) {
		sl_post_of(node)->status = -ECANCELED;
		if (sl_post_of(node)->owner == SL_POST_RMA)
			sl_doubt_note(path, sl_post_of(node));
		give_back(link, path, sl_post_of(node));
	}
}

void sl_sendq_probe(struct sl_link *link, struct sl_path *path)
{
	struct sl_work probe = { .opcode = SL_WORK_WRITE };
	const struct sl_work *chain = &probe;

	if (!sl_sendq_clear(path))
		return;
	probe.flags = (uint8_t)sl_sendq_signal(path, 1, true);
	if (sl_lane_post(path->lane, &chain, 1))
		sl_path_fault(link, path, SL_POST_REFUSED);
}

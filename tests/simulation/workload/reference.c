/* The reference matcher. Only the sender of each match is the transport's choice. Given that, MPI's
 * rule leaves one answer: each receive, in the order of posting, takes that sender's oldest message
 * that fits it. */
#include <errno.h>
#include <string.h>

#include "workload/workload.h"

static bool fits(const struct sim_receive_record *receive, unsigned from, uint64_t tag,
                 uint64_t flags)
{
	return (receive->operation.peer == SIM_ANYONE || receive->operation.peer == from) &&
	       !((receive->flags ^ flags) & SLUICE_UNTAGGED) &&
	       !((receive->tag ^ tag) & ~receive->ignore);
}

/* Returns NULL, or the respect in which the match is not this message. */
static const char *difference(const struct sim_receive_record *receive,
                              const struct sim_match *match, const struct sim_message *message)
{
	const struct sluice_completion *completion = &match->completion;
	size_t room = receive->buffer ? receive->buffer->length - match->offset : 0;

	if (completion->status == -EFAULT)
		return message->unmapped ? NULL : "being mapped";
	if (completion->tag != message->tag ||
	    (completion->flags ^ message->flags) & SLUICE_UNTAGGED)
		return "tag";
	if (completion->data != message->data || (completion->flags ^ message->flags) & SLUICE_DATA)
		return "immediate data";
	if (completion->message_length != message->length)
		return "length";
	if (!receive->buffer)
		return NULL;
	if (completion->length != SL_MIN(message->length, room) ||
	    completion->status != (message->length > room ? -EMSGSIZE : 0))
		return "truncation";
	return memcmp(match->bytes, message->payload, completion->length) ? "payload" : NULL;
}

static void check_match(const struct sim_player *player, const struct sim_receive_record *receive,
                        const struct sim_match *match)
{
	/* A receive that failed or was dropped may have taken a message without saying which. */
	bool gaps = !sim_guaranteed(match->from, player->number);

	sl_list_each_safe (node, &sim_run.streams[match->from][player->number].messages) {
		const struct sim_message *message = SL_OWNER(node, struct sim_message, in_stream);
		const char *wrong;

		if (!fits(receive, match->from, message->tag, message->flags))
			continue;
		wrong = difference(receive, match, message);
		sim_require(
			!wrong || gaps,
			"rank %u: %s %u should have matched send %u of rank %u, but differs in %s",
			player->number, receive->operation.what, receive->operation.number,
			message->operation.number, match->from, wrong);
		if (wrong || receive->buffer)
			sl_list_unlink(node);
		if (wrong)
			continue;
		sim_require(gaps || !receive->buffer || !message->matched_by ||
		                    receive->operation.number < message->matched_by,
		            "send %u of rank %u completed before a receive had matched it",
		            message->operation.number, match->from);
		if (match->completion.status == -EMSGSIZE && message->length > SIM_EAGER_MAX)
			sim_tally(truncated_rendezvous);
		else if (match->completion.status == -EMSGSIZE)
			sim_tally(truncated_eager);
		return;
	}
	sim_fail("rank %u: %s %u got a message that rank %u did not send, or got it twice or out "
	         "of order",
	         player->number, receive->operation.what, receive->operation.number, match->from);
}

/* While a receive was waiting, no later one may have taken a message that fits it. */
static void check_cancelled(const struct sim_player *player,
                            const struct sim_receive_record *cancelled)
{
	for (const struct sl_list *later = cancelled->in_history.next; later != &player->history;
	     later = later->next) {
		const struct sim_receive_record *receive =
			SL_OWNER(later, struct sim_receive_record, in_history);

		if (receive->operation.number > cancelled->cancelled_at)
			return;
		sl_list_each (node, &receive->matches) {
			const struct sim_match *match = SL_OWNER(node, struct sim_match, link);

			sim_require(match->tick >= cancelled->cancelled_at ||
			                    match->completion.status == -EFAULT ||
			                    !fits(cancelled, match->from, match->completion.tag,
			                          match->completion.flags),
			            "rank %u: operation %u overtook receive %u", player->number,
			            receive->operation.number, cancelled->operation.number);
		}
	}
}

void sim_check_matching(struct sim_player *player)
{
	sl_list_each (node, &player->history) {
		const struct sim_receive_record *receive =
			SL_OWNER(node, struct sim_receive_record, in_history);

		sl_list_each (link, &receive->matches)
			check_match(player, receive, SL_OWNER(link, struct sim_match, link));
		if (receive->cancelled_at)
			check_cancelled(player, receive);
	}
	sim_each_player (from) {
		sl_list_each (node, &sim_run.streams[from->number][player->number].messages) {
			const struct sim_message *message =
				SL_OWNER(node, struct sim_message, in_stream);

			sim_require(!sim_guaranteed(from->number, player->number),
			            "rank %u never got send %u of rank %u", player->number,
			            message->operation.number, from->number);
		}
	}
}

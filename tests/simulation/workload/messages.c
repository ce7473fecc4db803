/* Sends, receives and probes, each recorded for the reference matcher. */
#include <errno.h>
#include <string.h>

#include "fabric/gpu.h"
#include "workload/workload.h"

/* The length of a send from unmapped memory. It fails, and so does the receive that matches it. */
#define UNMAPPED_LENGTH 60001

size_t sim_message_length(const struct sim_player *player)
{
	size_t edge, less = sim_spread(48);

	if (sim_one_in(4))
		return sim_below(64);
	if (!sim_one_in(3))
		return sim_one_in(2) ? sim_spread(sim_run.longest) : sim_below(sim_run.longest);
	/* Around a size where the protocol changes, less the headers. */
	edge = sim_pick(player->eager_max, player->eager_max, player->vbuf_size, player->slot_size,
	                4096) +
	       1;
	return SL_MIN(edge - SL_MIN(edge, less), sim_run.longest);
}

size_t sim_piece_count(void)
{
	return !sim_run.unmapped && sim_one_in(5) ? sim_pick(2, 3, 5, SLUICE_IOV_MAX) : 1;
}

static void send_completed(struct sim_player *player, struct sim_operation *operation,
                           const struct sluice_completion *completion)
{
	struct sim_message *message = (struct sim_message *)operation;
	bool quiet = message->flags & SLUICE_QUIET;

	sim_require(quiet ? completion->status : !sl_list_empty(&operation->pending),
	            "rank %u: send %u has a completion too many", player->number,
	            operation->number);
	sl_list_remove(&operation->pending);
	if (completion->status == -EFAULT && sim_run.unmapped && message->unmapped)
		sim_tally(unmapped_buffer);
	else if (sim_succeeded(player, operation, completion->status))
		sim_require(completion->flags & SLUICE_SEND, "a send completes with flags %#jx",
		            (uintmax_t)completion->flags);
	if (!completion->status && message->flags & SLUICE_MATCHED) {
		sim_tally(send_matched);
		message->matched_by = sim_run.tick;
	}
	sim.tallies.send_delivered += !completion->status && message->flags & SLUICE_DELIVERED;
	if (message->buffer)
		sim_buffer_wipe(message->buffer);
}

static int inject(struct sim_player *player, struct sim_message *message, sluice_peer peer,
                  void *bytes, uint32_t memory)
{
	int result = sluice_inject(player->rank.endpoint, peer, bytes, message->length,
	                           message->tag, message->data, message->flags | memory);

	if (result != -EAGAIN) {
		message->flags |= SLUICE_QUIET;
		sim_buffer_wipe(message->buffer);
	}
	return result;
}

static int post_send(struct sim_player *player, struct sim_message *message)
{
	sluice_peer peer = sim_peer(player, message->operation.peer);
	struct sim_buffer *buffer = message->buffer;
	bool small = message->length <= SLUICE_INJECT_MAX;
	struct iovec iov[SLUICE_IOV_MAX];
	uint32_t memory;
	int result;

	if (!buffer)
		return sluice_send(player->rank.endpoint, peer, sim_unmapped(), message->length,
		                   message->tag, message->data, message->flags, message);
	memory = sim_buffer_lend(buffer, sim_run.gpus, iov);
	if (small && buffer->count == 1 && sim_one_in(4) &&
	    (result = inject(player, message, peer, iov[0].iov_base, memory)) != -EAGAIN)
		return result;
	message->flags |=
		(small && sim_one_in(8) ? SLUICE_COPY : 0) | (sim_one_in(16) ? SLUICE_QUIET : 0);
	if (sim_one_in(16))
		message->flags |= sim_pick(SLUICE_DELIVERED, SLUICE_MATCHED);
	/* It would complete late, and nothing shows its place among the empty messages of a
	 * multi-receive buffer. */
	if (!message->length && message->flags & SLUICE_UNTAGGED)
		message->flags &= ~SLUICE_MATCHED;
	if (buffer->count == 1)
		result = sluice_send(player->rank.endpoint, peer, iov[0].iov_base, message->length,
		                     message->tag, message->data, message->flags | memory, message);
	else if (!(message->flags & SLUICE_COPY) && !memory && buffer->count % 3 == 0)
		result = sluice_send(player->rank.endpoint, peer, sim_buffer_packer(buffer),
		                     message->length, message->tag, message->data,
		                     message->flags | SLUICE_PACKED, message);
	else
		result = sluice_sendv(player->rank.endpoint, peer, iov, buffer->count, message->tag,
		                      message->data, message->flags | memory, message);
	explicit_bzero(iov, buffer->count * sizeof(iov[0]));
	if (message->flags & SLUICE_COPY)
		sim_buffer_wipe(buffer);
	return result;
}

void sim_send(struct sim_player *player, unsigned to, uint64_t tag, size_t length, uint32_t flags)
{
	struct sim_stream *stream = &sim_run.streams[player->number][to];
	struct sim_message *message = sim_memory(sizeof(*message));

	/* Most messages repeat the last one's data, so that headers can be short. */
	if (sim_one_in(8))
		stream->last_data = sim_one_in(2) ? sim_random() : 0;
	*message = (struct sim_message){
		.operation.complete = send_completed,
		.tag = flags & SLUICE_UNTAGGED ? 0 : tag,
		.data = stream->last_data,
		.flags = flags | (stream->last_data ? SLUICE_DATA : 0),
		.length = length,
		.payload = sim_payload(length, sim_run.tricky),
		.unmapped = sim_run.unmapped && to != player->number && sim_one_in(30),
	};
	sim_operation_init(&message->operation, "send", to);
	if (message->unmapped)
		message->length = UNMAPPED_LENGTH;
	else
		message->buffer = sim_buffer_new(length, sim_piece_count(), message->payload);
	sim_trace("rank %lu: operation %lu sends %lu bytes to rank %lu", player->number,
	          message->operation.number, length, to);
	if (!sim_accepted(player, &message->operation, post_send(player, message)))
		return;
	if (sim_run.flips)
		sim_mark_for_damage(message);
	player->sends_accepted++;
	stream->sent++;
	stream->longest = SL_MAX(stream->longest, length);
	sl_list_append(&stream->messages, &message->in_stream);
	if (!(message->flags & SLUICE_QUIET))
		sl_list_append(&player->sends, &message->operation.pending);
}

static void record_match(struct sim_player *player, struct sim_receive_record *receive,
                         const struct sluice_completion *completion)
{
	struct sim_match *match = sim_memory(sizeof(*match));
	struct sl_list *place = &receive->matches;

	match->from = sim_peer_number(player, completion->peer);
	match->tick = sim_run.tick;
	match->completion = *completion;
	if (receive->flags & SLUICE_MULTI_RECV)
		match->offset = (uintptr_t)sim_pointer((uintptr_t)completion->buffer) -
		                (uintptr_t)receive->buffer->iov[0].iov_base;
	if (receive->buffer) {
		sim_run.streams[match->from][player->number].received++;
		sim.tallies.shm_message += sim_share_memory(match->from, player->number);
		if (completion->status != -EFAULT)
			match->bytes =
				sim_buffer_take(receive->buffer, match->offset, completion->length);
	}
	/* A rendezvous completes after messages that follow it in the buffer. */
	for (; place->previous != &receive->matches; place = place->previous) {
		const struct sim_match *before = SL_OWNER(place->previous, struct sim_match, link);

		if (before->offset < match->offset ||
		    (before->offset == match->offset && !before->completion.length))
			break;
	}
	sl_list_append(place, &match->link);
}

static void receive_completed(struct sim_player *player, struct sim_operation *operation,
                              const struct sluice_completion *completion)
{
	struct sim_receive_record *receive = (struct sim_receive_record *)operation;
	bool multi = receive->flags & SLUICE_MULTI_RECV,
	     last = !multi || completion->flags & SLUICE_MULTI_RECV;
	int status = completion->status;

	sim_require(!sl_list_empty(&operation->pending),
	            "rank %u: receive %u has a completion too many", player->number,
	            operation->number);
	sim_require(multi || (status == -ECANCELED) == (receive->cancelled_at != 0),
	            "rank %u: receive %u disagrees with sluice_cancel()", player->number,
	            operation->number);
	if (status == -EMSGSIZE || (status == -EFAULT && sim_run.unmapped) ||
	    (status != -ECANCELED && sim_succeeded(player, operation, status))) {
		if (completion->flags & SLUICE_RECV)
			record_match(player, receive, completion);
	} else if (status != -ECANCELED) {
		receive->failed = true;
	}
	if (!last)
		return;
	if (receive->failed || status == -EFAULT)
		sim_buffer_wipe(receive->buffer);
	receive->buffer->lent = false;
	player->draining[!!(receive->flags & SLUICE_UNTAGGED)] -= receive->drains;
	sl_list_remove(&operation->pending);
}

static struct sim_receive_record *new_receive(unsigned from, uint64_t tag, uint64_t ignore,
                                              uint32_t flags)
{
	struct sim_receive_record *receive = sim_memory(sizeof(*receive));

	receive->operation.complete = receive_completed;
	sim_operation_init(&receive->operation, "receive", from);
	receive->tag = flags & SLUICE_UNTAGGED ? 0 : tag;
	receive->ignore = ignore;
	receive->flags = flags;
	sl_list_init(&receive->matches);
	return receive;
}

/* Mostly enough for the longest message that is on its way, and now and then too little. */
static size_t choose_room(const struct sim_player *player)
{
	size_t longest = sim_spread(sim_run.longest) / 8;
	unsigned looks = 0;

	if (sim_one_in(8))
		return sim_spread(sim_run.longest);
	sim_each_player (from) {
		const struct sim_stream *stream = &sim_run.streams[from->number][player->number];

		looks += stream->received == stream->sent;
		longest = SL_MAX(longest, stream->longest);
	}
	return looks == sim_run.count && sim_one_in(2) ? sim_run.longest : longest;
}

struct sim_receive_record *sim_receive(struct sim_player *player, unsigned from, uint64_t tag,
                                       uint64_t ignore, uint32_t flags)
{
	struct sim_receive_record *receive = new_receive(from, tag, ignore, flags);
	bool multi = flags & SLUICE_MULTI_RECV;
	size_t room = choose_room(player) + (multi ? 1024 : 0);
	struct sim_buffer *buffer = sim_buffer_new(room, multi ? 1 : sim_piece_count(), NULL);
	sluice_endpoint *endpoint = player->rank.endpoint;
	sluice_peer peer = sim_peer(player, from);
	struct iovec iov[SLUICE_IOV_MAX];
	int result;

	sim_trace(multi ? "rank %lu: operation %lu receives many in %lu bytes from rank %lu"
	                : "rank %lu: operation %lu receives up to %lu bytes from rank %lu",
	          player->number, receive->operation.number, room, from);
	receive->buffer = buffer;
	/* A message that finds no memory for its part of a GPU's multi-receive buffer is lost. */
	flags |= sim_buffer_lend(buffer, sim_run.gpus && !(multi && sim_run.refusals), iov);
	if (buffer->count == 1)
		result = sluice_recv(endpoint, peer, iov[0].iov_base, room, receive->tag, ignore,
		                     flags, receive);
	else if (!(flags & SLUICE_GPU) && buffer->count % 3 == 0)
		result = sluice_recv(endpoint, peer, sim_buffer_packer(buffer), room, receive->tag,
		                     ignore, flags | SLUICE_PACKED, receive);
	else
		result = sluice_recvv(endpoint, peer, iov, buffer->count, receive->tag, ignore,
		                      flags, receive);
	explicit_bzero(iov, buffer->count * sizeof(iov[0]));
	if (!sim_accepted(player, &receive->operation, result))
		return NULL;
	sim.tallies.multi_receive += multi;
	sl_list_append(&player->receives, &receive->operation.pending);
	sl_list_append(&player->history, &receive->in_history);
	return receive;
}

static void receive_claimed(struct sim_player *player, const struct sim_receive_record *probe,
                            sluice_message *message, size_t length)
{
	struct sim_receive_record *receive =
		new_receive(probe->operation.peer, probe->tag, probe->ignore, probe->flags);
	bool discards = sim_one_in(8);
	struct sim_buffer *buffer = sim_buffer_new(discards ? 0 : length, sim_piece_count(), NULL);
	struct iovec iov[SLUICE_IOV_MAX];
	uint32_t memory = sim_buffer_lend(buffer, sim_run.gpus, iov);
	int result;

	sim_tally(claimed);
	receive->buffer = buffer;
	sl_list_append(&player->history, &receive->in_history);
	sim_trace("rank %lu: operation %lu receives a claimed message", player->number,
	          receive->operation.number);
	/* The message has to keep until it is asked for. */
	if (sim_one_in(2))
		sim_advance(player, 20 * SL_MICROSECOND);
	do
		result = sluice_recv_claimed(player->rank.endpoint, message, discards ? NULL : iov,
		                             discards ? 0 : buffer->count, memory, receive);
	while (result == -ENOMEM && sim_run.refusals);
	if (sim_accepted(player, &receive->operation, result))
		sl_list_append(&player->receives, &receive->operation.pending);
}

void sim_probe(struct sim_player *player, unsigned from, uint64_t tag, uint64_t ignore,
               uint32_t flags)
{
	struct sim_receive_record *probe = new_receive(from, tag, ignore, flags);
	struct sluice_completion found;
	sluice_message *message = NULL;
	int result = sluice_probe(player->rank.endpoint, sim_peer(player, from), probe->tag, ignore,
	                          flags, &found, sizeof(found), sim_one_in(2) ? &message : NULL);

	probe->operation.what = "probe";
	if (result == -ENOMSG || !sim_accepted(player, &probe->operation, result))
		return;
	sim_tally(probed);
	record_match(player, probe, &found);
	sl_list_append(&player->history, &probe->in_history);
	if (message)
		receive_claimed(player, probe, message, found.message_length);
}

void sim_cancel(struct sim_player *player, struct sim_receive_record *receive)
{
	int result =
		receive->cancelled_at ? -ENOENT : sluice_cancel(player->rank.endpoint, receive);

	sim_trace("rank %lu cancels operation %lu, error %lu", player->number,
	          receive->operation.number, -result);
	sim_require(!result || result == -ENOENT, "rank %u cannot cancel: %s", player->number,
	            strerror(-result));
	if (!result)
		receive->cancelled_at = sim_progress();
	sim.tallies.cancel_won += !result;
	sim.tallies.cancel_lost += result && !receive->cancelled_at;
}

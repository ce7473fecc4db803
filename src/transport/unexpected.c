#include "transport/unexpected.h"

#include <errno.h>
#include <inttypes.h>

#include "link/send.h"

#define JAM_LIMIT (10 * SL_SECOND)
/* A flood smaller than this keeps its memory, for the next one. */
#define WORTH_GIVING_BACK 65536

/* Injects cannot be turned into an RTS, so their payload is outside the cap on bytes. */
static size_t cost_of(size_t length)
{
	return length > SLUICE_INJECT_MAX ? length + sizeof(struct sl_request) : 0;
}

static uint64_t share_of(const sluice_endpoint *endpoint)
{
	return endpoint->link.env->config.unexpected_messages / endpoint->link.table.count;
}

static bool has_too_many(const sluice_endpoint *endpoint, const struct sl_peer *peer)
{
	return endpoint->unexpected.count >= endpoint->link.env->config.unexpected_messages &&
	       peer->delivery.unexpected >= share_of(endpoint);
}

static bool is_relieved(uint64_t held, uint64_t cap)
{
	return held <= cap - cap / 4;
}

static void set_full(sluice_endpoint *endpoint)
{
	const struct sl_config *config = &endpoint->link.env->config;
	const struct sl_unexpected *unexpected = &endpoint->unexpected;

	if (unexpected->bytes >= config->unexpected_max || unexpected->throttling)
		endpoint->link.head_flags = SL_HEAD_FULL;
	else if (is_relieved(unexpected->bytes, config->unexpected_max))
		endpoint->link.head_flags = 0;
}

static SL_COLD void tell_of_cap(sluice_endpoint *endpoint, const char *sender, const char *effect)
{
	if (!endpoint->unexpected.told_cap)
		sl_warn(endpoint->link.env,
		        "%" PRIu32 " messages are unmatched, so further ones from %s %s; post "
		        "receives earlier, or raise SLUICE_UNEXPECTED_MESSAGES",
		        endpoint->unexpected.count, sender, effect);
	endpoint->unexpected.told_cap = true;
}

bool sl_unexpected_refuses_own(sluice_endpoint *endpoint, const struct sl_peer *self,
                               const struct sl_envelope *envelope)
{
	if (sl_likely(!has_too_many(endpoint, self)) ||
	    sl_match_receive(&endpoint->matchers[envelope->flags & SL_MESSAGE_UNTAGGED],
	                     envelope->peer, envelope->wire.tag))
		return false;
	tell_of_cap(endpoint, "this endpoint to itself", "are refused");
	return true;
}

void sl_unexpected_add(sluice_endpoint *endpoint, struct sl_peer *peer, size_t length)
{
	struct sl_unexpected *unexpected = &endpoint->unexpected;

	unexpected->bytes += cost_of(length);
	unexpected->count++;
	unexpected->peak = SL_MAX(unexpected->peak, unexpected->count);
	peer->delivery.unexpected++;
	if (sl_unlikely(has_too_many(endpoint, peer)) && !peer->self) {
		tell_of_cap(endpoint, peer->name, "wait at their sender");
		sl_throttle_set(&endpoint->link, peer, true);
		unexpected->throttling = true;
	}
	set_full(endpoint);
}

/* Returns whether the peer still has to wait. */
static bool release_if_due(sluice_endpoint *endpoint, struct sl_peer *peer)
{
	if (peer->status ||
	    is_relieved(endpoint->unexpected.count,
	                endpoint->link.env->config.unexpected_messages) ||
	    peer->delivery.unexpected <= share_of(endpoint) / 2)
		sl_throttle_set(&endpoint->link, peer, false);
	return sl_throttle_is_set(peer);
}

static SL_COLD void release_all_due(sluice_endpoint *endpoint)
{
	const struct sl_table *table = &endpoint->link.table;

	endpoint->unexpected.throttling = false;
	for (uint32_t index = 0; index < table->count; index++)
		if (table->peers[index])
			endpoint->unexpected.throttling |=
				release_if_due(endpoint, table->peers[index]);
	set_full(endpoint);
}

void sl_unexpected_remove(sluice_endpoint *endpoint, struct sl_peer *peer, size_t length)
{
	struct sl_unexpected *unexpected = &endpoint->unexpected;

	unexpected->bytes -= cost_of(length);
	unexpected->count--;
	peer->delivery.unexpected--;
	if (sl_unlikely(sl_throttle_is_set(peer))) {
		unexpected->jammed = 0;
		if (!release_if_due(endpoint, peer))
			release_all_due(endpoint);
	}
	set_full(endpoint);
}

bool sl_unexpected_blocks(sluice_endpoint *endpoint, const struct sl_peer *peer)
{
	struct sl_unexpected *unexpected = &endpoint->unexpected;

	if (sl_likely(unexpected->jammed < JAM_LIMIT) || (peer && !sl_throttle_is_set(peer)))
		return false;
	if (!unexpected->told_jam)
		sl_error(
			endpoint->link.env,
			"a receive or a probe fails: its message would have to come from behind "
			"%" PRIu32
			" unmatched ones; receive those first, or raise SLUICE_UNEXPECTED_MESSAGES",
			unexpected->count);
	return unexpected->told_jam = true;
}

static void fail_blocked_receives(sluice_endpoint *endpoint)
{
	for (size_t i = 0; i < SL_COUNT(endpoint->matchers); i++) {
		sl_list_each_safe (node, &endpoint->matchers[i].posted) {
			struct sl_request *receive = sl_request_of(node);
			uint32_t from = receive->done.peer;

			if (!(receive->traits & SL_TRAIT_MULTI) &&
			    sl_unexpected_blocks(endpoint,
			                         from == SLUICE_ANY_PEER
			                                 ? NULL
			                                 : endpoint->link.table.peers[from]))
				sl_receive_withdraw(endpoint, receive, -ENOBUFS);
		}
	}
}

/* Counts only the time spent polling or asleep: a caller that computes may yet make room. */
static void watch_jam(sluice_endpoint *endpoint)
{
	struct sl_unexpected *unexpected = &endpoint->unexpected;
	uint64_t now = sl_now(endpoint->link.env);

	if (!endpoint->link.borrowed || sl_gate_has(&endpoint->gate, SL_GATE_ARMED))
		unexpected->jammed += SL_MIN(now - unexpected->looked_at, SL_SECOND / 2);
	if (unexpected->received != endpoint->requests.succeeded[SL_COUNT_RECV])
		unexpected->jammed = 0;
	unexpected->received = endpoint->requests.succeeded[SL_COUNT_RECV];
	unexpected->looked_at = now;
	if (unexpected->jammed >= JAM_LIMIT)
		fail_blocked_receives(endpoint);
}

void sl_unexpected_tick(sluice_endpoint *endpoint)
{
	struct sl_unexpected *unexpected = &endpoint->unexpected;

	if (unexpected->throttling)
		release_all_due(endpoint);
	if (unexpected->throttling)
		watch_jam(endpoint);
	else
		unexpected->jammed = 0;
	if (unexpected->peak < WORTH_GIVING_BACK || unexpected->count > unexpected->peak / 16)
		return;
	unexpected->peak = unexpected->count;
	for (size_t i = 0; i < SL_COUNT(endpoint->matchers); i++)
		sl_matcher_trim(&endpoint->matchers[i]);
	sl_requests_trim(&endpoint->requests);
}

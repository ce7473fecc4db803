#include "transport/match.h"

/* Searched in order before the hash tables are brought up to date. */
#define FIRST_FEW 4
#define NO_MASK 2

/* The parts of the table of receives. */
enum {
	BY_SOURCE,
	BY_CONTEXT
};

static unsigned parts_of(const struct sl_matcher *matcher, const struct sl_buckets *buckets)
{
	return buckets == &matcher->messages ? 2 * matcher->mask_count : 2;
}

static void init_buckets(const struct sl_matcher *matcher, struct sl_buckets *buckets,
                         struct sl_list *lists, uint32_t size)
{
	buckets->lists = lists;
	buckets->mask = size - 1;
	buckets->count = 0;
	for (size_t i = 0; i < (size_t)size * parts_of(matcher, buckets); i++)
		sl_list_init(&lists[i]);
}

void sl_matcher_init(struct sl_matcher *matcher, const struct sl_env *env, uint64_t usual_ignore)
{
	*matcher = (struct sl_matcher){ .env = env, .masks = { usual_ignore }, .mask_count = 1 };
	sl_list_init_all(&matcher->posted, &matcher->unexpected, &matcher->wild);
	init_buckets(matcher, &matcher->receives, matcher->receives.only, 1);
	init_buckets(matcher, &matcher->messages, matcher->messages.only, 1);
}

static void free_buckets(struct sl_matcher *matcher, struct sl_buckets *buckets)
{
	if (buckets->lists != buckets->only)
		sl_free(matcher->env, buckets->lists);
}

void sl_matcher_destroy(struct sl_matcher *matcher)
{
	free_buckets(matcher, &matcher->receives);
	free_buckets(matcher, &matcher->messages);
}

void sl_matcher_trim(struct sl_matcher *matcher)
{
	sl_list_each (node, &matcher->unexpected)
		sl_request_of(node)->traits &= ~SL_TRAIT_INDEXED;
	free_buckets(matcher, &matcher->messages);
	init_buckets(matcher, &matcher->messages, matcher->messages.only, 1);
}

/* The first mask that covers `ignore`, or NO_MASK. */
static unsigned mask_for(struct sl_matcher *matcher, uint64_t ignore)
{
	if (!(ignore & ~matcher->masks[0]))
		return 0;
	if (matcher->mask_count == 1) {
		matcher->masks[matcher->mask_count++] = ignore | matcher->masks[0];
		sl_matcher_trim(matcher);
	}
	return ignore & ~matcher->masks[1] ? NO_MASK : 1;
}

static struct sl_list *bucket(const struct sl_buckets *buckets, unsigned part, uint64_t key)
{
	uint32_t hash = (uint32_t)((key ^ key >> 32) * UINT64_C(0x9e3779b97f4a7c15) >> 32);

	return &buckets->lists[part * ((size_t)buckets->mask + 1) + (hash & buckets->mask)];
}

/* The mask's bits are set, not cleared, so that a tag of 0 has a different key under each. */
static uint64_t key_of(const struct sl_matcher *matcher, unsigned mask, uint32_t peer, uint64_t tag)
{
	return (tag | matcher->masks[mask]) + peer * UINT64_C(0xc2b2ae3d27d4eb4f);
}

static struct sl_list *receives_under(const struct sl_matcher *matcher, unsigned mask,
                                      uint32_t peer, uint64_t tag)
{
	return bucket(&matcher->receives, BY_SOURCE, key_of(matcher, mask, peer, tag));
}

/* An odd part is for receives from any peer. */
static struct sl_list *messages_in(const struct sl_matcher *matcher, unsigned part, uint32_t peer,
                                   uint64_t tag)
{
	return bucket(&matcher->messages, part,
	              key_of(matcher, part / 2, part % 2 ? 0 : peer, tag));
}

static void add_message(struct sl_matcher *matcher, struct sl_request *message)
{
	for (unsigned left = matcher->messages.kept; left; left &= left - 1) {
		unsigned part = (unsigned)__builtin_ctz(left);

		sl_list_append(messages_in(matcher, part, message->done.peer, message->done.tag),
		               &message->unexpected.links[part]);
	}
}

static void add_context(struct sl_matcher *matcher, struct sl_request *receive)
{
	sl_list_append(bucket(&matcher->receives, BY_CONTEXT, (uintptr_t)receive->done.context),
	               &receive->posted.by_context);
}

static void add_receive(struct sl_matcher *matcher, struct sl_request *receive)
{
	unsigned mask = mask_for(matcher, receive->posted.ignore);

	sl_list_append(mask == NO_MASK ? &matcher->wild
	                               : receives_under(matcher, mask, receive->done.peer,
	                                                receive->done.tag),
	               &receive->posted.by_source);
	if (matcher->receives.kept & 1U << BY_CONTEXT)
		add_context(matcher, receive);
	receive->posted.order = matcher->order++;
}

static bool enlarge(struct sl_matcher *matcher, struct sl_buckets *buckets, uint32_t entries)
{
	uint32_t size = 64;
	struct sl_list *lists;

	while (size < 2 * (uint64_t)entries && size < 1U << 28)
		size *= 2;
	lists = sl_alloc(matcher->env, (size_t)size * parts_of(matcher, buckets) * sizeof(*lists));
	if (!lists)
		return false;
	free_buckets(matcher, buckets);
	init_buckets(matcher, buckets, lists, size);
	if (buckets == &matcher->receives)
		sl_list_init(&matcher->wild);
	return true;
}

static void bring_up_to_date(struct sl_matcher *matcher, struct sl_buckets *buckets,
                             struct sl_list *queue)
{
	struct sl_list *last = queue->previous;
	uint32_t entries = buckets->count;

	for (; last != queue && !(sl_request_of(last)->traits & SL_TRAIT_INDEXED); entries++)
		last = last->previous;
	if (entries > buckets->mask + 1 && enlarge(matcher, buckets, entries))
		last = queue;
	for (struct sl_list *node = last->next; node != queue; node = node->next) {
		(buckets == &matcher->messages ? add_message : add_receive)(matcher,
		                                                            sl_request_of(node));
		sl_request_of(node)->traits |= SL_TRAIT_INDEXED;
		buckets->count++;
	}
}

static struct sl_request *older_receive(struct sl_list *list, struct sl_request *best,
                                        uint32_t peer, uint64_t tag)
{
	sl_list_each (node, list) {
		struct sl_request *receive = SL_OWNER(node, struct sl_request, posted.by_source);

		if (best && best->posted.order <= receive->posted.order)
			break;
		if (sl_receive_matches(receive, peer, tag))
			return receive;
	}
	return best;
}

struct sl_request *sl_match_receive(struct sl_matcher *matcher, uint32_t peer, uint64_t tag)
{
	struct sl_list *node = matcher->posted.next;
	struct sl_request *best = NULL;

	for (unsigned i = 0; !matcher->receives.count && i < FIRST_FEW; i++, node = node->next) {
		if (node == &matcher->posted)
			return NULL;
		if (sl_receive_matches(sl_request_of(node), peer, tag))
			return sl_request_of(node);
	}
	bring_up_to_date(matcher, &matcher->receives, &matcher->posted);
	for (unsigned mask = 0; mask < matcher->mask_count; mask++) {
		best = older_receive(receives_under(matcher, mask, peer, tag), best, peer, tag);
		best = older_receive(receives_under(matcher, mask, SLUICE_ANY_PEER, tag), best,
		                     peer, tag);
	}
	return older_receive(&matcher->wild, best, peer, tag);
}

struct sl_request *sl_match_message(struct sl_matcher *matcher, uint32_t peer, uint64_t tag,
                                    uint64_t ignore)
{
	unsigned mask = mask_for(matcher, ignore), part = 2 * mask + (peer == SLUICE_ANY_PEER);
	struct sl_list *node = matcher->unexpected.next, *list;

	for (unsigned i = 0; mask == NO_MASK || (!matcher->messages.count && i < FIRST_FEW);
	     i++, node = node->next) {
		if (node == &matcher->unexpected)
			return NULL;
		if (sl_matches(peer, tag, ignore, sl_request_of(node)->done.peer,
		               sl_request_of(node)->done.tag))
			return sl_request_of(node);
	}
	if (!(matcher->messages.kept & 1U << part)) {
		sl_matcher_trim(matcher);
		matcher->messages.kept |= 1U << part;
	}
	bring_up_to_date(matcher, &matcher->messages, &matcher->unexpected);
	list = messages_in(matcher, part, peer, tag);
	for (node = list->next; node != list; node = node->next) {
		struct sl_request *message =
			SL_OWNER(node - part, struct sl_request, unexpected.links);

		if (sl_matches(peer, tag, ignore, message->done.peer, message->done.tag))
			return message;
	}
	return NULL;
}

struct sl_request *sl_match_context(struct sl_matcher *matcher, const void *context)
{
	struct sl_list *node = matcher->posted.next, *list;

	for (unsigned i = 0; !matcher->receives.count && i < FIRST_FEW; i++, node = node->next) {
		if (node == &matcher->posted)
			return NULL;
		if (sl_request_of(node)->done.context == context)
			return sl_request_of(node);
	}
	bring_up_to_date(matcher, &matcher->receives, &matcher->posted);
	if (!(matcher->receives.kept & 1U << BY_CONTEXT))
		for (node = matcher->posted.next; node != &matcher->posted; node = node->next)
			add_context(matcher, sl_request_of(node));
	matcher->receives.kept |= 1U << BY_CONTEXT;
	list = bucket(&matcher->receives, BY_CONTEXT, (uintptr_t)context);
	for (node = list->next; node != list; node = node->next) {
		struct sl_request *receive = SL_OWNER(node, struct sl_request, posted.by_context);

		if (receive->done.context == context)
			return receive;
	}
	return NULL;
}

void sl_match_remove(struct sl_matcher *matcher, struct sl_request *request)
{
	bool is_message = request->state == SL_REQUEST_UNEXPECTED;

	sl_list_unlink(&request->node);
	request->state = SL_REQUEST_IDLE;
	if (!(request->traits & SL_TRAIT_INDEXED))
		return;
	request->traits &= ~SL_TRAIT_INDEXED;
	if (is_message) {
		for (unsigned left = matcher->messages.kept; left; left &= left - 1)
			sl_list_unlink(&request->unexpected.links[__builtin_ctz(left)]);
	} else {
		sl_list_unlink(&request->posted.by_source);
		if (matcher->receives.kept & 1U << BY_CONTEXT)
			sl_list_unlink(&request->posted.by_context);
	}
	(is_message ? &matcher->messages : &matcher->receives)->count--;
}

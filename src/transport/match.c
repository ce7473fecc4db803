#include "transport/match.h"

/* Searched in order before the hash tables are brought up to date. */
#define FIRST_FEW 4

static void init_buckets(struct sl_buckets *buckets, struct sl_list *lists, uint32_t size,
                         unsigned halves)
{
	buckets->lists = lists;
	buckets->mask = size - 1;
	buckets->count = 0;
	for (size_t i = 0; i < (size_t)size * halves; i++)
		sl_list_init(&lists[i]);
}

void sl_matcher_init(struct sl_matcher *matcher, const struct sl_env *env, uint64_t usual_ignore)
{
	*matcher = (struct sl_matcher){ .env = env, .usual_ignore = usual_ignore };
	sl_list_init(&matcher->posted);
	sl_list_init(&matcher->unexpected);
	sl_list_init(&matcher->wild);
	init_buckets(&matcher->receives, matcher->receives.only, 1, 1);
	init_buckets(&matcher->messages, matcher->messages.only, 1, 2);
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
	init_buckets(&matcher->messages, matcher->messages.only, 1, 2);
}

static uint32_t hash(const struct sl_matcher *matcher, const struct sl_buckets *buckets,
                     uint32_t peer, uint64_t tag)
{
	uint64_t key = (tag & ~matcher->usual_ignore) ^ (uint64_t)peer << 24;

	key ^= key >> 32;
	return (uint32_t)(key * UINT64_C(0x9e3779b97f4a7c15) >> 32) & buckets->mask;
}

static struct sl_list *by_source(const struct sl_matcher *matcher, const struct sl_buckets *buckets,
                                 uint32_t peer, uint64_t tag)
{
	return &buckets->lists[hash(matcher, buckets, peer, tag)];
}

static struct sl_list *by_tag(const struct sl_matcher *matcher, uint64_t tag)
{
	const struct sl_buckets *buckets = &matcher->messages;

	return &buckets->lists[buckets->mask + 1 + hash(matcher, buckets, 0, tag)];
}

static void add(struct sl_matcher *matcher, struct sl_buckets *buckets, struct sl_request *request)
{
	struct sl_list *list = by_source(matcher, buckets, request->done.peer, request->done.tag);

	if (buckets == &matcher->messages) {
		sl_list_append(list, &request->unexpected.by_source);
		sl_list_append(by_tag(matcher, request->done.tag), &request->unexpected.by_tag);
	} else {
		if (request->posted.ignore & ~matcher->usual_ignore)
			list = &matcher->wild;
		sl_list_append(list, &request->posted.by_source);
		request->posted.order = matcher->order++;
	}
	request->traits |= SL_TRAIT_INDEXED;
	buckets->count++;
}

static bool enlarge(struct sl_matcher *matcher, struct sl_buckets *buckets, uint32_t entries)
{
	unsigned halves = buckets == &matcher->messages ? 2 : 1;
	uint32_t size = 64;
	struct sl_list *lists;

	while (size < 2 * (uint64_t)entries && size < 1U << 28)
		size *= 2;
	lists = sl_alloc(matcher->env, (size_t)size * halves * sizeof(*lists));
	if (!lists)
		return false;
	free_buckets(matcher, buckets);
	init_buckets(buckets, lists, size, halves);
	if (halves == 1)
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
	for (struct sl_list *node = last->next; node != queue; node = node->next)
		add(matcher, buckets, sl_request_of(node));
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
	struct sl_buckets *buckets = &matcher->receives;
	struct sl_list *node = matcher->posted.next;
	struct sl_request *best;

	for (unsigned i = 0; !buckets->count && i < FIRST_FEW; i++, node = node->next) {
		if (node == &matcher->posted)
			return NULL;
		if (sl_receive_matches(sl_request_of(node), peer, tag))
			return sl_request_of(node);
	}
	bring_up_to_date(matcher, buckets, &matcher->posted);
	best = older_receive(by_source(matcher, buckets, peer, tag), NULL, peer, tag);
	best = older_receive(by_source(matcher, buckets, SLUICE_ANY_PEER, tag), best, peer, tag);
	return older_receive(&matcher->wild, best, peer, tag);
}

struct sl_request *sl_match_message(struct sl_matcher *matcher, uint32_t peer, uint64_t tag,
                                    uint64_t ignore)
{
	struct sl_buckets *buckets = &matcher->messages;
	bool wild = ignore & ~matcher->usual_ignore, any = peer == SLUICE_ANY_PEER;
	struct sl_list *node = matcher->unexpected.next, *list;

	for (unsigned i = 0; wild || (!buckets->count && i < FIRST_FEW); i++, node = node->next) {
		if (node == &matcher->unexpected)
			return NULL;
		if (sl_matches(peer, tag, ignore, sl_request_of(node)->done.peer,
		               sl_request_of(node)->done.tag))
			return sl_request_of(node);
	}
	bring_up_to_date(matcher, buckets, &matcher->unexpected);
	list = any ? by_tag(matcher, tag) : by_source(matcher, buckets, peer, tag);
	for (node = list->next; node != list; node = node->next) {
		struct sl_request *message =
			any ? SL_OWNER(node, struct sl_request, unexpected.by_tag)
			    : SL_OWNER(node, struct sl_request, unexpected.by_source);

		if (sl_matches(peer, tag, ignore, message->done.peer, message->done.tag))
			return message;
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
	sl_list_unlink(is_message ? &request->unexpected.by_source : &request->posted.by_source);
	if (is_message)
		sl_list_unlink(&request->unexpected.by_tag);
	(is_message ? &matcher->messages : &matcher->receives)->count--;
}

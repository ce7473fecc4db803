/* match.h: the posted receives and the unexpected messages of one kind, tagged or untagged.
 *
 * Each is a list in order of arrival, and mostly the first entry is the match. Entries are hashed
 * only once a search has had to go past the first few; those not hashed yet are the list's tail.
 * A hash leaves out the tag bits of one of two masks: the caller's usual one, and the first wider
 * one that it uses, which for an MPI is that of MPI_ANY_TAG.
 */
#ifndef SL_TRANSPORT_MATCH_H
#define SL_TRANSPORT_MATCH_H

#include "request/request.h"

/* A hash table, in one part for each list that an entry may be on. */
struct sl_buckets {
	struct sl_list *lists;
	uint32_t mask, count;
	uint8_t kept; /* a bit for each part that has been searched; the others stay empty */
	struct sl_list only[4]; /* the table until a larger one is needed, and can be had */
};

struct sl_matcher {
	struct sl_list posted, unexpected;
	struct sl_buckets receives; /* by tag and source, which may be any; and by context */
	struct sl_list wild;        /* the receives that ignore more than either mask */
	struct sl_buckets messages; /* for each mask, by tag and source; and by tag alone */
	uint64_t order, masks[2];
	unsigned mask_count;
	const struct sl_env *env;
};

void sl_matcher_init(struct sl_matcher *matcher, const struct sl_env *env, uint64_t usual_ignore);
void sl_matcher_destroy(struct sl_matcher *matcher);
/* Frees the table of unexpected messages. The next long search builds one to fit. */
void sl_matcher_trim(struct sl_matcher *matcher);

SL_INLINE bool sl_matches(uint32_t wanted_peer, uint64_t wanted_tag, uint64_t ignore, uint32_t peer,
                          uint64_t tag)
{
	return !((wanted_tag ^ tag) & ~ignore) &&
	       (wanted_peer == peer || wanted_peer == SLUICE_ANY_PEER);
}

SL_INLINE bool sl_receive_matches(const struct sl_request *receive, uint32_t peer, uint64_t tag)
{
	return sl_matches(receive->done.peer, receive->done.tag, receive->posted.ignore, peer, tag);
}

/* Each finds the oldest match, or NULL, and leaves it in its queue. */
struct sl_request *sl_match_receive(struct sl_matcher *matcher, uint32_t peer, uint64_t tag);
struct sl_request *sl_match_message(struct sl_matcher *matcher, uint32_t peer, uint64_t tag,
                                    uint64_t ignore);
struct sl_request *sl_match_context(struct sl_matcher *matcher, const void *context);

/* Takes a posted receive or an unexpected message out of its queue. */
void sl_match_remove(struct sl_matcher *matcher, struct sl_request *request);

#endif

/* allocation.h: sluice-info --allocation, which runs once on each node of a job.
 *
 * Rank 0 leads. Each node's *member* describes its node to the leader, and then does as it is told.
 * They talk in JSON over TCP, and not through Sluice, so that a broken rail or another release can
 * still be reported.
 */
#ifndef SL_INFO_ALLOCATION_H
#define SL_INFO_ALLOCATION_H

#include "../../common/tool.h"
#include "../../common/values.h"
#include "../info.h"
#include "base/job.h"

struct sl_allocation {
	const char *leader, *port; /* NULL: the members find a card in the working directory */
	unsigned rounds;           /* at most */
	unsigned patience;         /* seconds for all to turn up */
	bool json;
	struct sl_job job;
};

/* leader.c: does this rank's part, and returns the exit status. */
int sl_check_allocation(const struct sl_node *node, struct sl_allocation *allocation);

/* meeting.c */
bool sl_tell(int sock, json_t *message); /* which it takes over */
/* NULL if nothing sound has come by the deadline. */
json_t *sl_hear(int sock, uint64_t deadline);
uint64_t sl_in_seconds(unsigned seconds);
/* Returns the socket to the leader, or -1 if it is out of reach or has another rank for this node.
 */
int sl_join(const struct sl_allocation *allocation, json_t *description);
/* Adds each other node's description to @nodes, with its "socket". Returns the absent ranks. */
json_t *sl_gather(const struct sl_allocation *allocation, json_t *nodes);

/* Until it is reported, a link has two "ends", each with a "node", a "rail" and its last "answer".
 */
static inline json_t *sl_link_end(const json_t *link, size_t end, const char *part)
{
	return json_object_get(json_array_get(json_object_get(link, "ends"), end), part);
}

/* member.c */
#define SL_NO_ANSWER "nothing got through"

static inline bool sl_rail_is_up(const json_t *rail)
{
	return sl_flag_in(rail, "wanted") && !*sl_text_in(rail, "fault");
}

json_t *sl_describe_node(const struct sl_node *node, int rank);
/* In such a description; or NULL. Rails of one name and one kind have one key. */
json_t *sl_rail_by_key(const json_t *node, const char *key);
/* Until the leader hangs up. */
void sl_follow(int sock);

/* verdict.c. The result has "nodes", "absent" and "links", and gains "findings" and "notes". */
/* Sets each link's "result" to ok, slow or broken. */
void sl_judge_links(json_t *result);
void sl_find_faults(json_t *result);
void sl_print_verdict(json_t *result);

#endif

/* table.h: every peer that an endpoint knows of. One never contacted costs its address, its id, two
 * null pointers and a hash slot. */
#ifndef SL_LINK_TABLE_H
#define SL_LINK_TABLE_H

#include "base/env.h"
#include "wire/address.h"

struct sl_table {
	struct sl_peer **peers;
	uint32_t count, capacity;
	struct sl_address *addresses; /* without magic or secret for a peer that was never added */
	uint64_t *endpoints;
	struct sl_resting **resting; /* what is kept of a peer in place of its record, or NULL */
	uint32_t *by_endpoint;       /* 2 * capacity slots, each 0 or an index plus 1 */
};

bool sl_table_find(const struct sl_table *table, uint64_t endpoint, uint32_t *index);
/* Finds the endpoint, or adds it. A known endpoint's address is left as it is. */
int sl_table_add(struct sl_table *table, const struct sl_env *env, uint64_t endpoint,
                 const struct sl_address *address, uint32_t *index);
void sl_table_destroy(struct sl_table *table, const struct sl_env *env);

#endif

#include "link/table.h"

#include <errno.h>

#define MAX_PEERS (1U << 30)

static uint32_t *find_slot(const struct sl_table *table, uint64_t endpoint)
{
	uint64_t slots = 2 * (uint64_t)table->capacity;
	uint64_t at = (endpoint * UINT64_C(0x9e3779b97f4a7c15) >> 32) * slots >> 32;

	while (table->by_endpoint[at] && table->endpoints[table->by_endpoint[at] - 1] != endpoint)
		at = at + 1 < slots ? at + 1 : 0;
	return &table->by_endpoint[at];
}

/* Grows by a quarter, to keep the cost of a peer near its 96 bytes. */
static int grow(struct sl_table *table, const struct sl_env *env)
{
	struct sl_table bigger = { .count = table->count,
		                   .capacity = table->capacity + table->capacity / 4 + 8 };
	size_t entry = sizeof(struct sl_address) + sizeof(uint64_t) + 2 * sizeof(void *) +
	               2 * sizeof(uint32_t);

	if (bigger.capacity > MAX_PEERS)
		return -ENOMEM;
	bigger.addresses = sl_zalloc(env, bigger.capacity * entry);
	if (!bigger.addresses)
		return -ENOMEM;
	bigger.endpoints = (void *)(bigger.addresses + bigger.capacity);
	bigger.peers = (void *)(bigger.endpoints + bigger.capacity);
	bigger.resting = (void *)(bigger.peers + bigger.capacity);
	bigger.by_endpoint = (void *)(bigger.resting + bigger.capacity);
	for (uint32_t i = 0; i < table->count; i++) {
		bigger.addresses[i] = table->addresses[i];
		bigger.peers[i] = table->peers[i];
		bigger.resting[i] = table->resting[i];
		bigger.endpoints[i] = table->endpoints[i];
		*find_slot(&bigger, table->endpoints[i]) = i + 1;
	}
	sl_table_destroy(table, env);
	*table = bigger;
	return 0;
}

bool sl_table_find(const struct sl_table *table, uint64_t endpoint, uint32_t *index)
{
	uint32_t known = table->count ? *find_slot(table, endpoint) : 0;

	if (known)
		*index = known - 1;
	return known;
}

int sl_table_add(struct sl_table *table, const struct sl_env *env, uint64_t endpoint,
                 const struct sl_address *address, uint32_t *index)
{
	if (sl_table_find(table, endpoint, index))
		return 0;
	if (table->count == table->capacity && grow(table, env))
		return -ENOMEM;
	*index = table->count++;
	table->addresses[*index] = *address;
	table->endpoints[*index] = endpoint;
	*find_slot(table, endpoint) = *index + 1;
	return 0;
}

void sl_table_destroy(struct sl_table *table, const struct sl_env *env)
{
	sl_free(env, table->addresses);
}

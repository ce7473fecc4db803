/* pair.c: one thread drives both ends. */
#include "pair.h"

#include <string.h>

void pair_open(struct pair *pair, sluice_context *const contexts[2])
{
	char address[SLUICE_ADDRESS_SIZE];

	*pair = (struct pair){ 0 };
	for (int side = SENDER; side <= RECEIVER; side++)
		REQUIRE(!sluice_endpoint_open(contexts[side], NULL, &pair->endpoints[side]));
	REQUIRE(!sluice_endpoint_address(pair->endpoints[RECEIVER], address));
	REQUIRE(!sluice_peer_add(pair->endpoints[SENDER], address, &pair->receiver));
}

void pair_close(struct pair *pair)
{
	for (int side = SENDER; side <= RECEIVER; side++)
		REQUIRE(!sluice_endpoint_close(pair->endpoints[side]));
}

uint64_t pair_statistic(const struct pair *pair, const char *name)
{
	uint64_t values[2];

	for (int side = SENDER; side <= RECEIVER; side++)
		REQUIRE(!sluice_statistic(pair->endpoints[side], name, &values[side]));
	return values[SENDER] + values[RECEIVER];
}

bool pair_send(struct pair *pair, const void *from, void *to)
{
	REQUIRE(!sluice_recv(pair->endpoints[RECEIVER], SLUICE_ANY_PEER, to, LENGTH, 0, 0, 0,
	                     NULL));
	REQUIRE(!sluice_send(pair->endpoints[SENDER], pair->receiver, from, LENGTH, 0, 0, 0, NULL));
	for (int done = 0, side = SENDER; done < 2; side = !side) {
		struct sluice_completion completion = { 0 };
		int count = sluice_poll(pair->endpoints[side], &completion, 1, sizeof(completion));

		REQUIRE(count >= 0 && !completion.status);
		done += count;
	}
	pair->messages++;
	return !memcmp(from, to, LENGTH);
}

bool pair_send_new(struct pair *pair, void *const buffers[2])
{
	uint64_t *words = buffers[SENDER];

	for (size_t i = 0; i < LENGTH / sizeof(*words); i++)
		words[i] = (pair->messages + 1) << 32 | i;
	return pair_send(pair, buffers[SENDER], buffers[RECEIVER]);
}

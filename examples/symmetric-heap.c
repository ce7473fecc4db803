/* A SHMEM-style symmetric heap: every process allocates the same layout, and writes straight into
 * its peers' copies. An all-gather and a barrier are built on that, with no message.
 *
 *   cc symmetric-heap.c -o symmetric-heap $(pkg-config --cflags --libs sluice)
 *   ./symmetric-heap
 *
 * This file is both C and C++.
 */
#ifndef _GNU_SOURCE
#define _GNU_SOURCE
#endif
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <sluice.h>

enum {
	STAGES = 2,
	RANKS = 1 << STAGES,
	STEPS = 20
};

struct heap {
	uint64_t arrivals[STAGES]; /* of the barrier; they only grow, so none needs a reset */
	uint64_t gathered[RANKS];
};

/* All that a peer needs to reach a rank's heap. */
struct card {
	char address[SLUICE_ADDRESS_SIZE];
	uint64_t base, key;
};

static int rank;
static sluice_endpoint *endpoint;
static struct heap *heap;
static struct card cards[RANKS];
static sluice_peer peers[RANKS];

static int must(int result, const char *what)
{
	if (result < 0) {
		fprintf(stderr, "symmetric-heap: %s: %s\n", what, strerror(-result));
		exit(1);
	}
	return result;
}

/* Where an object of our heap lies in the heap of another rank. */
static uint64_t remote(const void *object, int target)
{
	return cards[target].base + (uint64_t)((const char *)object - (const char *)heap);
}

/* Every operation here is quiet, so a completion means that one has failed. */
static void advance(void)
{
	struct sluice_completion failure;

	if (must(sluice_poll(endpoint, &failure, 1, sizeof(failure)), "sluice_poll"))
		must(failure.status, "a one-sided operation");
}

static void put(uint64_t *object, uint64_t value, int target)
{
	const struct iovec source = { &value, sizeof(value) };

	must(sluice_put(endpoint, peers[target], &source, 1, remote(object, target),
	                cards[target].key, 0, SLUICE_QUIET | SLUICE_COPY, NULL),
	     "sluice_put");
}

static void increment(uint64_t *object, int target)
{
	const uint64_t one = 1;
	struct sluice_atomic add;

	memset(&add, 0, sizeof(add));
	add.size = sizeof(add);
	add.op = SLUICE_OP_ADD;
	add.type = SLUICE_UINT64;
	add.count = 1;
	add.address = remote(object, target);
	add.key = cards[target].key;
	add.operand = &one;
	must(sluice_atomic(endpoint, peers[target], &add, SLUICE_QUIET, NULL), "sluice_atomic");
}

static void flush(void)
{
	must(sluice_flush(endpoint, SLUICE_ANY_PEER, -1), "sluice_flush");
	advance();
}

/* A dissemination barrier. Once it returns, every rank's earlier puts have landed. */
static void barrier(void)
{
	static uint64_t passed;

	flush();
	passed++;
	for (int stage = 0; stage < STAGES; stage++) {
		const sluice_peer source = peers[(rank + RANKS - (1 << stage)) % RANKS];

		increment(&heap->arrivals[stage], (rank + (1 << stage)) % RANKS);
		while (__atomic_load_n(&heap->arrivals[stage], __ATOMIC_ACQUIRE) < passed) {
			advance();
			must(sluice_peer_status(endpoint, source), "a rank in the barrier");
		}
	}
	flush();
}

static void all_gather(uint64_t step)
{
	for (int target = 0; target < RANKS; target++)
		put(&heap->gathered[rank], step * RANKS + (uint64_t)rank, target);
	barrier();
	for (int source = 0; source < RANKS; source++)
		if (heap->gathered[source] != step * RANKS + (uint64_t)source)
			must(-EBADMSG, "the all-gather");
	/* Nobody may write the next step while another still reads this one. */
	barrier();
}

static void transfer(ssize_t done, size_t wanted)
{
	must(done == (ssize_t)wanted ? 0 : -ECONNRESET, "swapping cards");
}

/* Hands our card to the launcher, and returns when every rank has done so. */
static void swap_cards(int launcher)
{
	transfer(send(launcher, &cards[rank], sizeof(*cards), MSG_NOSIGNAL), sizeof(*cards));
	transfer(recv(launcher, cards, sizeof(cards), MSG_WAITALL), sizeof(cards));
}

static void run_rank(int launcher)
{
	sluice_context *context;
	sluice_region *region;

	must(sluice_context_open(NULL, &context), "sluice_context_open");
	must(sluice_endpoint_open(context, NULL, &endpoint), "sluice_endpoint_open");
	must(sluice_region_alloc(context, sizeof(*heap), SLUICE_REMOTE_READ | SLUICE_REMOTE_WRITE,
	                         &region),
	     "sluice_region_alloc");
	heap = (struct heap *)sluice_region_base(region);

	must(sluice_endpoint_address(endpoint, cards[rank].address), "sluice_endpoint_address");
	cards[rank].base = (uintptr_t)heap;
	cards[rank].key = sluice_region_key(region);
	swap_cards(launcher);
	for (int other = 0; other < RANKS; other++)
		must(sluice_peer_add(endpoint, cards[other].address, &peers[other]),
		     "sluice_peer_add");

	for (uint64_t step = 1; step <= STEPS; step++)
		all_gather(step);

	/* A heap must outlive the last operation on it. */
	swap_cards(launcher);
	must(sluice_endpoint_close(endpoint), "sluice_endpoint_close");
	must(sluice_region_close(region), "sluice_region_close");
	must(sluice_context_close(context), "sluice_context_close");
}

/* Stands in for a job launcher: starts the ranks and hands their cards round. */
int main(void)
{
	int sockets[RANKS], status;

	for (rank = 0; rank < RANKS; rank++) {
		int pair[2];
		pid_t child;

		must(socketpair(AF_UNIX, SOCK_STREAM, 0, pair) ? -errno : 0, "socketpair");
		sockets[rank] = pair[0];
		child = fork();
		if (must(child < 0 ? -errno : child, "fork") == 0) {
			for (int other = 0; other <= rank; other++)
				close(sockets[other]);
			run_rank(pair[1]);
			return 0;
		}
		close(pair[1]);
	}
	for (int swap = 0; swap < 2; swap++) {
		for (int i = 0; i < RANKS; i++)
			transfer(recv(sockets[i], &cards[i], sizeof(*cards), MSG_WAITALL),
			         sizeof(*cards));
		for (int i = 0; i < RANKS; i++)
			transfer(send(sockets[i], cards, sizeof(cards), MSG_NOSIGNAL),
			         sizeof(cards));
	}
	while (wait(&status) > 0)
		must(status ? -ECHILD : 0, "a rank failed");
	printf("%d ranks passed %d all-gathers and %d barriers\n", RANKS, STEPS, 2 * STEPS);
	return 0;
}

#include "onesided.h"

struct window window_open(struct rank *rank, int owner, size_t length, uint32_t access)
{
	struct window window = { .endpoint = rank->endpoint, .peer = rank->peers[owner] };
	uint64_t name[2] = { 0 };

	access |= rank->argument & LOCKED ? SLUICE_LOCKED_ATOMICS : 0;
	if (rank->id == owner) {
		if (rank->argument & ALLOCATED) {
			CHECK_OK(
				sluice_region_alloc(rank->context, length, access, &window.region));
		} else {
			window.to_free = job_alloc(length);
			CHECK_OK(sluice_region_register(rank->context, window.to_free, length,
			                                access, &window.region));
		}
		window.bytes = sluice_region_base(window.region);
		name[0] = (uintptr_t)window.bytes;
		name[1] = sluice_region_key(window.region);
	}
	job_broadcast(rank, owner, name, sizeof(name));
	window.address = name[0];
	window.key = name[1];
	return window;
}

void window_close(struct rank *rank, struct window *window)
{
	job_barrier(rank);
	if (window->region)
		CHECK_OK(sluice_region_close(window->region));
	free(window->to_free);
	job_barrier(rank);
}

static int finish(const struct window *window, struct op *op, uint64_t flags)
{
	int status = job_wait(window->endpoint, op);

	CHECK_EQUAL(op->done.flags, flags);
	CHECK_EQUAL(op->done.peer, window->peer);
	return status;
}

int window_put(const struct window *window, uint64_t offset, const void *bytes, size_t length)
{
	struct iovec iov = { (void *)bytes, length };
	struct op op = { 0 };

	CHECK_OK(sluice_put(window->endpoint, window->peer, &iov, 1, window->address + offset,
	                    window->key, 0, 0, &op));
	return finish(window, &op, SLUICE_RMA | SLUICE_WRITE);
}

int window_get(const struct window *window, uint64_t offset, void *bytes, size_t length)
{
	struct iovec iov = { bytes, length };
	struct op op = { 0 };

	CHECK_OK(sluice_get(window->endpoint, window->peer, &iov, 1, window->address + offset,
	                    window->key, 0, &op));
	return finish(window, &op, SLUICE_RMA | SLUICE_READ);
}

int window_post_atomic(const struct window *window, struct sluice_atomic atomic, uint32_t flags,
                       void *context)
{
	atomic.size = sizeof(atomic);
	atomic.address += window->address;
	atomic.key = window->key;
	return sluice_atomic(window->endpoint, window->peer, &atomic, flags, context);
}

int window_atomic(const struct window *window, struct sluice_atomic atomic)
{
	struct op op = { 0 };

	CHECK_OK(window_post_atomic(window, atomic, 0, &op));
	return finish(window, &op, SLUICE_ATOMIC | (atomic.result ? SLUICE_READ : SLUICE_WRITE));
}

int window_add(const struct window *window, uint64_t offset, uint64_t amount, uint64_t *old)
{
	return window_atomic(window, (struct sluice_atomic){ .op = SLUICE_OP_ADD,
	                                                     .type = SLUICE_UINT64,
	                                                     .count = 1,
	                                                     .address = offset,
	                                                     .operand = &amount,
	                                                     .result = old });
}

/* device_calls.h: the bodies of the kernels' calls. No part of the interface. */
#ifndef SLUICE_DEVICE_CALLS_H
#define SLUICE_DEVICE_CALLS_H

#include <sluice/device_layout.h>

/* More than any GPU makes. The host's clock stands still while its thread waits in the driver, and
 * that may be for this very kernel. */
#define SL_KERNEL_POLLS_A_MS 32768

/* Failing and waiting. */

SLUICE_DEVICE_CALL int sl_kernel_status(const sluice_device *device)
{
	const uint64_t error = sl_kernel_load(&device->ring->error);
	const uint64_t fault = sl_kernel_load(&device->ring->fault);

	return error ? -(int)error : sl_kernel_errno(fault);
}

SLUICE_DEVICE_CALL int sl_kernel_fail(sluice_device *device, int fault)
{
	sl_kernel_store(&device->ring->fault, (uint64_t)fault);
	sl_kernel_order();
	return sl_kernel_errno((uint64_t)fault);
}

/* Waits for the sum of a word on the GPU and one on the host. Either may be NULL. */
SLUICE_DEVICE_CALL int sl_kernel_await(sluice_device *device, const uint64_t *on_gpu,
                                       const uint64_t *on_host, uint64_t count)
{
	uint64_t deadline = 0;

	for (uint64_t polls = 1;; polls++) {
		uint64_t now, sum = on_gpu ? sl_kernel_load(on_gpu) : 0;
		int status;

		if (sum < count && on_host)
			sum += sl_kernel_load(on_host);
		if (sum >= count)
			break;
		if (on_host || polls > 64)
			sl_kernel_pause();
		if (polls % 64)
			continue;
		if ((status = sl_kernel_status(device)))
			return status;
		now = sl_kernel_load(&device->ring->clock);
		if (!deadline)
			deadline = now + device->timeout_ms;
		else if (device->timeout_ms &&
		         (now > deadline || polls / SL_KERNEL_POLLS_A_MS > device->timeout_ms))
			return sl_kernel_fail(device, SL_KERNEL_TIMED_OUT);
	}
	sl_kernel_order();
	return 0;
}

/* Returns whether the caller acts for its block, whose earlier stores its fences then cover. */
SLUICE_DEVICE_CALL bool sl_kernel_leads(bool block)
{
	if (block)
		sl_kernel_meet(false);
	return !block || !sl_kernel_thread();
}

SLUICE_DEVICE_CALL int sl_kernel_agree(const sluice_device *device, bool block, int error)
{
	if (!block)
		return error;
	return sl_kernel_meet(error != 0) ? sl_kernel_status(device) : 0;
}

/* The ring. */

SLUICE_DEVICE_CALL int sl_kernel_post(sluice_device *device,
                                      const struct sl_kernel_operation *operation, bool wait)
{
	struct sl_kernel_ring *ring = device->ring;
	const uint64_t ticket = sl_kernel_add(&device->tickets, 1) + 1;
	struct sl_kernel_slot *slot = &ring->slots[ticket % SL_KERNEL_SLOTS];
	int error = 0;

	if (ticket > SL_KERNEL_SLOTS)
		error = sl_kernel_await(device, NULL, &ring->done, ticket - SL_KERNEL_SLOTS);
	if (error)
		return error;
	slot->operation = *operation;
	sl_kernel_order();
	sl_kernel_store(&slot->ticket, ticket);
	return wait ? sl_kernel_await(device, NULL, &ring->done, ticket) : 0;
}

/* Direct stores. */

typedef uint32_t __attribute__((may_alias)) sl_kernel_4_bytes;
typedef uint64_t __attribute__((may_alias)) sl_kernel_8_bytes;
typedef struct __attribute__((may_alias, aligned(16))) {
	uint64_t low, high;
} sl_kernel_16_bytes;

#define SL_KERNEL_COPY(type)                                                               \
	if (alignment % sizeof(type) == 0) {                                               \
		const size_t end = length / sizeof(type);                                  \
		for (size_t at = copied / sizeof(type) + first; at < end; at += step)      \
			((type *)(void *)to)[at] = ((const type *)(const void *)from)[at]; \
		copied = end * sizeof(type);                                               \
	}

SLUICE_DEVICE_CALL void sl_kernel_copy(char *to, const char *from, size_t length, bool block)
{
	const uintptr_t alignment = (uintptr_t)to | (uintptr_t)from;
	const size_t first = block ? sl_kernel_thread() : 0, step = block ? sl_kernel_threads() : 1;
	size_t copied = 0;

	/* Not every GPU compiler honours may_alias. */
	__asm__ __volatile__("" ::: "memory");
	SL_KERNEL_COPY(sl_kernel_16_bytes)
	SL_KERNEL_COPY(sl_kernel_8_bytes)
	SL_KERNEL_COPY(sl_kernel_4_bytes)
	for (size_t at = copied + first; at < length; at += step)
		to[at] = from[at];
	__asm__ __volatile__("" ::: "memory");
}

#undef SL_KERNEL_COPY

/* What is left of an operation on a mapped heap, once its bytes are copied. A fence cannot hold
 * later stores back for the ring, so the caller waits for what goes that way. */
SLUICE_DEVICE_CALL int sl_kernel_finish(sluice_device *device, struct sl_kernel_peer peer,
                                        struct sl_kernel_operation operation)
{
	if (operation.kind == SL_KERNEL_PUT || operation.kind == SL_KERNEL_GET)
		return 0;
	if (operation.kind == SL_KERNEL_PUT_SIGNAL ? !peer.signals : !!device->host_signals) {
		/* A word must have one kind of adder. And a barrier may vouch for an adapter's
		 * writes, which only the target's host thread can show to its kernels. */
		operation.length = 0;
		return sl_kernel_post(device, &operation, true);
	}
	if (operation.kind == SL_KERNEL_ADD) {
		sl_kernel_add((uint64_t *)(void *)(peer.heap + operation.remote), operation.amount);
		return 0;
	}
	sl_kernel_order();
	sl_kernel_add(&peer.signals[operation.signal], operation.amount);
	return 0;
}

SLUICE_DEVICE_CALL int sl_kernel_run(sluice_device *device, bool block, uint32_t kind,
                                     uint32_t rank, const void *remote, const void *local,
                                     size_t length, uint32_t signal, uint64_t amount)
{
	char *const own = device->own.heap;
	const bool get = kind == SL_KERNEL_GET;
	const struct sl_kernel_operation operation = {
		kind,
		rank,
		length || kind == SL_KERNEL_ADD ? (uintptr_t)remote - (uintptr_t)own : 0,
		length ? (uintptr_t)local - (uintptr_t)own : 0,
		length,
		amount,
		signal,
	};
	const int fault = sl_kernel_check(&device->shape, &operation);
	const bool leads = sl_kernel_leads(block);
	struct sl_kernel_peer peer;

	if (fault)
		return sl_kernel_fail(device, fault);
	peer = device->peers[rank];
	if (!peer.heap)
		return sl_kernel_agree(device, block,
		                       leads ? sl_kernel_post(device, &operation, get) : 0);
	if (get) {
		sl_kernel_order(); /* or it could read a cached line for ever */
		sl_kernel_copy(own + operation.local, peer.heap + operation.remote, length, block);
	} else {
		sl_kernel_copy(peer.heap + operation.remote, own + operation.local, length, block);
	}
	return sl_kernel_agree(device, block,
	                       sl_kernel_leads(block) ? sl_kernel_finish(device, peer, operation)
	                                              : 0);
}

SLUICE_DEVICE_CALL int sl_kernel_await_signal(sluice_device *device, uint32_t signal,
                                              uint64_t count)
{
	return sl_kernel_await(device, &device->own.signals[signal],
	                       device->host_signals ? &device->host_signals[signal] : NULL, count);
}

/* The calls of a thread. */

SLUICE_DEVICE_CALL uint32_t sluice_device_rank(const sluice_device *device)
{
	return device->rank;
}

SLUICE_DEVICE_CALL struct sluice_team sluice_device_world(const sluice_device *device)
{
	const struct sluice_team world = { 0, 1, device->shape.ranks, 0 };

	return world;
}

SLUICE_DEVICE_CALL int sluice_device_put(sluice_device *device, uint32_t rank, void *to,
                                         const void *from, size_t length)
{
	return sl_kernel_run(device, false, SL_KERNEL_PUT, rank, to, from, length, 0, 0);
}

SLUICE_DEVICE_CALL int sluice_device_put_signal(sluice_device *device, uint32_t rank, void *to,
                                                const void *from, size_t length, uint32_t signal,
                                                uint32_t amount)
{
	return sl_kernel_run(device, false, SL_KERNEL_PUT_SIGNAL, rank, to, from, length, signal,
	                     amount);
}

SLUICE_DEVICE_CALL int sluice_device_get(sluice_device *device, uint32_t rank, void *to,
                                         const void *from, size_t length)
{
	return sl_kernel_run(device, false, SL_KERNEL_GET, rank, from, to, length, 0, 0);
}

SLUICE_DEVICE_CALL int sluice_device_add(sluice_device *device, uint32_t rank, uint64_t *word,
                                         uint64_t amount)
{
	return sl_kernel_run(device, false, SL_KERNEL_ADD, rank, word, NULL, 0, 0, amount);
}

SLUICE_DEVICE_CALL int sluice_device_wait(sluice_device *device, uint32_t signal, uint64_t count)
{
	return signal < device->shape.signals ? sl_kernel_await_signal(device, signal, count)
	                                      : sl_kernel_fail(device, SL_KERNEL_BAD_SIGNAL);
}

SLUICE_DEVICE_CALL int sluice_device_fence(sluice_device *device)
{
	const struct sl_kernel_operation fence = { SL_KERNEL_FENCE, 0, 0, 0, 0, 0, 0 };

	sl_kernel_order();
	return device->host_signals ? sl_kernel_post(device, &fence, false) : 0;
}

SLUICE_DEVICE_CALL int sluice_device_quiet(sluice_device *device)
{
	sl_kernel_order();
	return device->host_signals ? sl_kernel_await(device, NULL, &device->ring->done,
	                                              sl_kernel_load(&device->tickets))
	                            : 0;
}

/* By dissemination. A stage's signal has one sender, so it counts that sender's barriers. */
SLUICE_DEVICE_CALL int sluice_device_barrier(sluice_device *device, struct sluice_team team)
{
	const uint32_t from_first = device->rank - team.first;
	uint32_t signal = device->shape.signals + team.id * SL_KERNEL_TEAM_SIGNALS;
	uint64_t count;
	int error;

	if (team.id >= SLUICE_TEAMS || !team.stride || device->rank < team.first ||
	    from_first % team.stride || from_first / team.stride >= team.size ||
	    team.first + (uint64_t)team.stride * (team.size - 1) >= device->shape.ranks)
		return sl_kernel_fail(device, SL_KERNEL_BAD_TEAM);
	count = sl_kernel_add(&device->own.signals[signal + SL_KERNEL_TEAM_SIGNALS - 1], 1) + 1;
	error = sluice_device_quiet(device);
	for (uint32_t distance = 1; !error && distance < team.size; distance *= 2, signal++) {
		const uint32_t next = (from_first / team.stride + distance) % team.size;

		error = sl_kernel_run(device, false, SL_KERNEL_BARRIER_SIGNAL,
		                      team.first + next * team.stride, NULL, NULL, 0, signal, 1);
		if (!error)
			error = sl_kernel_await_signal(device, signal, count);
	}
	return error;
}

/* The calls of a block. */

SLUICE_DEVICE_CALL int sluice_device_put_block(sluice_device *device, uint32_t rank, void *to,
                                               const void *from, size_t length)
{
	return sl_kernel_run(device, true, SL_KERNEL_PUT, rank, to, from, length, 0, 0);
}

SLUICE_DEVICE_CALL int sluice_device_put_signal_block(sluice_device *device, uint32_t rank,
                                                      void *to, const void *from, size_t length,
                                                      uint32_t signal, uint32_t amount)
{
	return sl_kernel_run(device, true, SL_KERNEL_PUT_SIGNAL, rank, to, from, length, signal,
	                     amount);
}

SLUICE_DEVICE_CALL int sluice_device_get_block(sluice_device *device, uint32_t rank, void *to,
                                               const void *from, size_t length)
{
	return sl_kernel_run(device, true, SL_KERNEL_GET, rank, from, to, length, 0, 0);
}

#define SL_KERNEL_ONCE(call) sl_kernel_agree(device, true, sl_kernel_leads(true) ? (call) : 0)

SLUICE_DEVICE_CALL int sluice_device_add_block(sluice_device *device, uint32_t rank, uint64_t *word,
                                               uint64_t amount)
{
	return SL_KERNEL_ONCE(sluice_device_add(device, rank, word, amount));
}

SLUICE_DEVICE_CALL int sluice_device_wait_block(sluice_device *device, uint32_t signal,
                                                uint64_t count)
{
	return SL_KERNEL_ONCE(sluice_device_wait(device, signal, count));
}

SLUICE_DEVICE_CALL int sluice_device_fence_block(sluice_device *device)
{
	return SL_KERNEL_ONCE(sluice_device_fence(device));
}

SLUICE_DEVICE_CALL int sluice_device_quiet_block(sluice_device *device)
{
	return SL_KERNEL_ONCE(sluice_device_quiet(device));
}

SLUICE_DEVICE_CALL int sluice_device_barrier_block(sluice_device *device, struct sluice_team team)
{
	return SL_KERNEL_ONCE(sluice_device_barrier(device, team));
}

#undef SL_KERNEL_ONCE

#endif

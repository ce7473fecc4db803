/* host.c: a heap's host side alone, on a stand-in whose memory no CPU may touch. The test writes
 * the ring itself, as a kernel gone wrong might. */
#include <dlfcn.h>
#include <signal.h>

#include "on_cpu.h"

#include "../../tools/perf/cuda.h"
#include "gather.h"
#include "heap/heap.h"

#define END HEAP_LENGTH

static struct sl_cuda cuda;

static void start_gpu(struct rank *rank)
{
	CHECK(!sl_cuda_open(&cuda, 0));
}

static void post(sluice_heap *heap, uint64_t slot, uint64_t ticket, struct sl_kernel_operation what)
{
	heap->ring->slots[slot].operation = what;
	__atomic_store_n(&heap->ring->slots[slot].ticket, ticket, __ATOMIC_RELEASE);
}

static uint64_t done(const sluice_heap *heap)
{
	return __atomic_load_n(&heap->ring->done, __ATOMIC_ACQUIRE);
}

/* Returns the heap's status, once it has failed or that ticket is done. */
static int settle(const sluice_heap *heap, uint64_t ticket)
{
	while (!sluice_heap_status(heap) && done(heap) < ticket)
		job_sleep(1);
	return sluice_heap_status(heap);
}

static void bad_entries(struct rank *rank)
{
	static const struct {
		struct sl_kernel_operation operation;
		uint64_t ticket;
		int error;
	} entries[] = {
		{ { .kind = 0 }, 1, EPROTO },
		{ { .kind = SL_KERNEL_FENCE + 1 }, 1, EPROTO },
		{ { SL_KERNEL_PUT, 1, .length = 8 }, 2, EPROTO },
		{ { SL_KERNEL_PUT, 1, .length = 8 }, 1 + SL_KERNEL_SLOTS, EPROTO },
		{ { SL_KERNEL_PUT, 2, .length = 8 }, 1, EINVAL },
		{ { SL_KERNEL_FENCE, .rank = UINT32_MAX }, 1, EINVAL },
		{ { SL_KERNEL_PUT, 1, .remote = END - 7, .length = 8 }, 1, ERANGE },
		{ { SL_KERNEL_PUT, 1, .local = END - 7, .length = 8 }, 1, ERANGE },
		{ { SL_KERNEL_GET, 1, .local = UINT64_MAX - 3, .length = 8 }, 1, ERANGE },
		{ { SL_KERNEL_GET, 1, .remote = 8, .local = 8, .length = UINT64_MAX }, 1, ERANGE },
		{ { SL_KERNEL_ADD, 1, .remote = END }, 1, ERANGE },
		{ { SL_KERNEL_ADD, 1, .remote = 4 }, 1, EINVAL },
		{ { SL_KERNEL_PUT_SIGNAL, 1, .signal = HEAP_SIGNALS }, 1, EINVAL },
		{ { SL_KERNEL_PUT_SIGNAL, 1, .amount = UINT64_C(1) << 32 }, 1, EPROTO },
		{ { SL_KERNEL_BARRIER_SIGNAL, 1, .signal = UINT32_MAX }, 1, EINVAL },
	};

	for (size_t i = 0; i < COUNT(entries); i++) {
		sluice_heap *heap = open_heap(rank, heap_attr(rank));

		if (!rank->id)
			post(heap, 1, entries[i].ticket, entries[i].operation);
		CHECK_EQUAL(settle(heap, 1), -entries[i].error);
		CHECK_EQUAL(job_statistic(heap->endpoint, "rma_ops"), 1); /* the warm-up */
		CHECK_EQUAL(job_statistic(heap->endpoint, "atomic_ops"), 0);
		CHECK_EQUAL(sluice_heap_close(heap), -entries[i].error);
	}
}

static void foreign_signal(struct rank *rank)
{
	sluice_heap *heap = open_heap(rank, heap_attr(rank));
	const struct sl_heap_member *other = &heap->members[1];

	if (!rank->id)
		CHECK_OK(sluice_put(heap->endpoint, other->peer, NULL, 0, other->base, other->key,
		                    (uint64_t)sl_kernel_all_signals(&heap->shape) << 32 | 1,
		                    SLUICE_DATA | SLUICE_QUIET, NULL));
	CHECK_EQUAL(settle(heap, 1), -EPROTO);
	CHECK_EQUAL(sluice_heap_close(heap), -EPROTO);
}

/* A put to the heap's last bytes waits for a stopped rank, and nothing behind it counts as done.
 * Of the two adds behind it, only the one before the fence may start. */
static void done_in_order(struct rank *rank)
{
	sluice_heap *heap = open_heap(rank, heap_attr(rank));
	char *base = sluice_heap_base(heap), bytes[100];

	if (!rank->id) {
		job_fill(bytes, sizeof(bytes), 7);
		CHECK_OK(cuda.copy(base, bytes, sizeof(bytes)));
		job_await_stop(1);
		post(heap, 4, 4, (struct sl_kernel_operation){ SL_KERNEL_ADD, .remote = 128 });
		post(heap, 3, 3, (struct sl_kernel_operation){ .kind = SL_KERNEL_FENCE });
		post(heap, 2, 2, (struct sl_kernel_operation){ SL_KERNEL_ADD, .remote = 128 });
		post(heap, 1, 1,
		     (struct sl_kernel_operation){ SL_KERNEL_PUT_SIGNAL, 1, END - sizeof(bytes), 0,
		                                   sizeof(bytes), 9, HEAP_SIGNALS - 1 });
		while (job_succeeded(heap->endpoint, SLUICE_WRITE) < 1)
			job_sleep(1);
		job_sleep(20);
		CHECK_EQUAL(done(heap), 0);
		CHECK_EQUAL(job_statistic(heap->endpoint, "atomic_ops"), 1);
		CHECK_OK(kill(job_pid(1), SIGCONT));
		CHECK_OK(settle(heap, 4));
	} else {
		raise(SIGSTOP);
		while (__atomic_load_n(&sl_heap_host_signals(heap)[HEAP_SIGNALS - 1],
		                       __ATOMIC_ACQUIRE) != 9)
			job_sleep(1);
		CHECK_OK(cuda.copy(bytes, base + END - sizeof(bytes), sizeof(bytes)));
		CHECK(job_filled(bytes, sizeof(bytes), 7));
	}
	CHECK_OK(sluice_heap_close(heap));
}

static void refused(struct rank *rank, struct sluice_heap_attr attr, int error, const char *cause)
{
	const int before = job_logged(cause);
	sluice_heap *heap = NULL;

	CHECK_EQUAL(sluice_heap_open(rank->context, &attr, &heap), error);
	CHECK(!heap);
	CHECK_EQUAL(job_logged(cause), before + 1);
}

static int fail_to_gather(void *argument, const void *mine, void *all, size_t length)
{
	return 1;
}

static void bad_attributes(struct rank *rank)
{
	const char *const told = "see what rank 1 has printed";
	struct sluice_heap_attr attr = heap_attr(rank);

	attr.rank = rank->id ? attr.ranks : 0;
	refused(rank, attr, -EINVAL, rank->id ? "a `rank` below `ranks`" : told);
	attr = heap_attr(rank);
	attr.all_gather = NULL;
	refused(rank, attr, -EINVAL, "and `all_gather` in its attributes");
	attr.all_gather = fail_to_gather;
	refused(rank, attr, -ECOMM, "`all_gather` has failed");
	attr = heap_attr(rank);
	attr.rank = !rank->id;
	refused(rank, attr, -EINVAL, "in the order of `rank`");
	attr = heap_attr(rank);
	attr.length += (size_t)rank->id;
	refused(rank, attr, -EINVAL, "the same `length`");
	attr.length = rank->id ? 0 : 1;
	refused(rank, attr, -EINVAL, rank->id ? "a `length` from 1 byte" : told);
	attr.length = (size_t)1 << 40;
	refused(rank, attr, -ENOMEM, "that it has room");
	CHECK_EQUAL(sluice_heap_close(NULL), -EINVAL);
}

static void no_gpu(struct rank *rank)
{
	refused(rank, heap_attr(rank), -ENODEV, "cannot open a heap");
}

static void closing_alone(struct rank *rank)
{
	struct sluice_heap_attr attr = heap_attr(rank);
	sluice_heap *heap;

	attr.timeout_ms = 50;
	heap = open_heap(rank, attr);
	if (rank->id)
		CHECK_EQUAL(settle(heap, 1), -ETIMEDOUT);
	CHECK_EQUAL(sluice_heap_close(heap), -ETIMEDOUT);
	CHECK_EQUAL(job_logged("every rank must call"), !rank->id);
}

static void aborted(struct rank *rank)
{
	sluice_heap *heap = open_heap(rank, heap_attr(rank));

	if (!rank->id)
		CHECK_OK(sluice_heap_abort(heap));
	CHECK_EQUAL(settle(heap, 1), -ECANCELED);
	CHECK_EQUAL(sluice_heap_close(heap), -ECANCELED);
	CHECK_EQUAL(job_logged("has aborted it"), !rank->id);
}

/* Rank 1 leaves the second gathering only once rank 0 has closed. */
static int gather_slowly(void *argument, const void *mine, void *all, size_t length)
{
	static int calls;
	const struct rank *rank = argument;

	all_gather(argument, mine, all, length);
	if (rank->id && ++calls == 2)
		meet_all(rank);
	return 0;
}

static void aborted_while_opening(struct rank *rank)
{
	struct sluice_heap_attr attr = heap_attr(rank);
	sluice_heap *heap;

	attr.all_gather = gather_slowly;
	heap = open_heap(rank, attr);
	if (!rank->id)
		CHECK_OK(sluice_heap_abort(heap));
	CHECK_EQUAL(settle(heap, 1), -ECANCELED);
	CHECK_EQUAL(sluice_heap_close(heap), -ECANCELED);
	if (!rank->id)
		meet_all(rank);
}

/* A kernel has taken a ticket, and ended before it filled the slot. */
static void lost_entry(struct rank *rank)
{
	sluice_heap *heap = open_heap(rank, heap_attr(rank));

	if (!rank->id)
		CHECK_OK(cuda.copy(&heap->view->tickets, &(uint64_t){ 1 }, sizeof(uint64_t)));
	CHECK_EQUAL(sluice_heap_close(heap), -EPROTO);
}

/* Of the failure's notes, as if its finder had then died, only one is sent. */
static void told_by_neighbours(struct rank *rank)
{
	sluice_heap *heap = open_heap(rank, heap_attr(rank));

	if (!rank->id)
		CHECK_OK(sluice_send(heap->endpoint, heap->members[3].peer, NULL, 0, 0, EIO,
		                     SLUICE_DATA | SLUICE_QUIET, NULL));
	CHECK_EQUAL(settle(heap, 1), -EIO);
	meet_all(rank);
	CHECK_EQUAL(sluice_heap_close(heap), -EIO);
}

static void frozen_clock(struct rank *rank)
{
	static struct sl_kernel_ring ring;
	uint64_t signal = 0;
	sluice_device device = {
		.shape.signals = 1, .timeout_ms = 1, .own.signals = &signal, .ring = &ring
	};

	CHECK_EQUAL(sluice_device_wait(&device, 0, 1), -ETIMEDOUT);
}

/* Each of rank 1's calls fails in turn. Both ranks get a working heap, or both a printed error. */
static void failing_driver(struct rank *rank)
{
	void *library = dlopen("libcuda.so.1", RTLD_NOW);
	void (*fail)(long, bool) = (void (*)(long, bool))dlsym(library, "stand_in_fail");
	const char *(*failed)(void) = (const char *(*)(void))dlsym(library, "stand_in_failed");
	struct sluice_heap_attr attr = heap_attr(rank);
	int refusals = 0, fallbacks = 0;

	attr.length = 4096;
	for (long call = 1;; call++) {
		const int lines = job_logged("sluice[");
		sluice_heap *heap;
		int ours[2], both[2][2];

		fail(rank->id ? call : 0, false);
		ours[0] = sluice_heap_open(rank->context, &attr, &heap);
		if (!ours[0]) {
			post(heap, 1, 1,
			     (struct sl_kernel_operation){ SL_KERNEL_GET, !rank->id, .length = 8 });
			settle(heap, 1);
			ours[0] = sluice_heap_close(heap);
		}
		ours[1] = failed() != NULL;
		all_gather(rank, ours, both, sizeof(ours));
		CHECK_EQUAL(!both[0][0], !both[1][0]);
		CHECK(!ours[0] || job_logged("sluice[") > lines);
		if (!both[1][1])
			break;
		++*(ours[0] ? &refusals : &fallbacks);
	}
	CHECK(refusals >= 10 && fallbacks >= 3);
}

int main(int argc, char **argv)
{
	static const struct job_case cases[] = {
		{ "bad-entries", bad_entries, .prepare = start_gpu },
		{ "foreign-signal", foreign_signal, .prepare = start_gpu },
		{ "done-in-order", done_in_order, .prepare = start_gpu },
		{ "bad-attributes", bad_attributes, .prepare = start_gpu },
		{ "no-gpu", no_gpu, .on_request = true },
		{ "closing-alone", closing_alone, .prepare = start_gpu },
		{ "aborted", aborted, .prepare = start_gpu },
		{ "aborted-while-opening", aborted_while_opening, .prepare = start_gpu },
		{ "lost-entry", lost_entry, .prepare = start_gpu },
		{ "told-by-neighbours", told_by_neighbours, .prepare = start_gpu, .ranks = 4 },
		{ "frozen-clock", frozen_clock, .ranks = 1 },
		{ "failing-driver", failing_driver, .prepare = start_gpu },
	};

	return job_main(argc, argv, cases, COUNT(cases));
}

/* cma.c: single copies between two processes, where the kernel allows them.
 *
 * The calls take a pid, which may pass to another process at any time, even just after its pidfd
 * was found alive. So each call starts with the peer's cookie, at an address that no other
 * process has mapped: in the wrong one it faults before it has moved a byte.
 */
#include <errno.h>
#include <string.h>

#include "device/shm/shm.h"

/* Polling the pidfd costs half as much as a small copy. */
#define CHECK_PERIOD SL_MILLISECOND

static void note_refusal(struct sl_shm_lane *lane, const char *why)
{
	struct sl_shm_rail *shm = sl_shm_rail(lane->lane.rail);

	lane->cma = SL_CMA_REFUSED;
	if (!shm->warned_of_cma)
		sl_info(shm->env,
		        "the cross-memory calls do not reach a peer on this node (%s); large "
		        "messages are copied through shared buffers instead",
		        why);
	shm->warned_of_cma = true;
}

static bool seen_alive(struct sl_shm_lane *lane)
{
	uint64_t now = sl_now(sl_shm_rail(lane->lane.rail)->env);

	if (now >= lane->next_check && !sl_shm_process_ended(lane))
		lane->next_check = now + CHECK_PERIOD;
	return now < lane->next_check;
}

static int transfer(struct sl_shm_lane *lane, const struct sl_work *work)
{
	uint64_t cookie = lane->endpoint;
	struct iovec local[1 + SL_MAX_SGE] = { { &cookie, sizeof(cookie) } };
	struct iovec remote[] = { { (void *)(uintptr_t)lane->segment->cookie, sizeof(cookie) },
		                  { (void *)(uintptr_t)work->remote_address, 0 } };
	struct sl_shm_iovecs iovecs = { local, remote, 1U + work->sge_count, SL_COUNT(remote),
		                        work->opcode != SL_WORK_READ };
	ssize_t copied;

	for (unsigned i = 0; i < work->sge_count; i++) {
		local[1 + i].iov_base = (void *)(uintptr_t)work->sge[i].address;
		local[1 + i].iov_len = work->sge[i].length;
		remote[1].iov_len += work->sge[i].length;
	}
	if (!seen_alive(lane))
		return -ESRCH;
	copied = sl_shm_rail(lane->lane.rail)->calls->copy(lane->pid, &iovecs);
	if (copied == -EFAULT || cookie != lane->endpoint)
		return -ESRCH;
	if (copied < 0)
		return (int)copied;
	return (size_t)copied == sizeof(cookie) + remote[1].iov_len ? 0 : -EFAULT;
}

bool sl_shm_can_copy(struct sl_lane *lane)
{
	struct sl_shm_lane *end = sl_shm_lane(lane);
	int status;

	if (end->cma != SL_CMA_UNTRIED || !sl_shm_rail(lane->rail)->env->config.cma)
		return end->cma == SL_CMA_ALLOWED;
	status = end->pid ? transfer(end, &(struct sl_work){ .opcode = SL_WORK_READ }) : -EPERM;
	/* A peer that has ended is no refusal: the copies from it will fail by themselves. */
	if (!status || status == -ESRCH)
		end->cma = SL_CMA_ALLOWED;
	else
		note_refusal(end, end->pid ? strerror(-status) : "it is in another pid namespace");
	return end->cma == SL_CMA_ALLOWED;
}

int sl_shm_copy(struct sl_lane *lane, const struct sl_work *work)
{
	struct sl_shm_lane *end = sl_shm_lane(lane);
	int status;

	if (!sl_shm_can_copy(lane))
		return -EPERM;
	/* A peer that has closed may be using the buffer for something else. */
	if (atomic_load(&end->segment->closed))
		return -EPIPE;
	status = transfer(end, work);
	if (status == -EPERM || status == -ENOSYS)
		note_refusal(end, strerror(-status));
	return atomic_load(&end->segment->closed) ? -EPIPE : status;
}

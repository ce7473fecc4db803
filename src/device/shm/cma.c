/* cma.c: single copies between two processes, where the kernel allows them. */
#include <errno.h>
#include <string.h>
#include <sys/uio.h>

#include "device/shm/shm.h"

static void note_refusal(struct sl_shm_lane *lane, const char *why)
{
	struct sl_shm_rail *shm = sl_shm_rail(lane->lane.rail);

	lane->cma = SL_CMA_REFUSED;
	if (!shm->told_of_cma)
		sl_info(shm->env,
		        "the cross-memory calls do not reach a peer on this node (%s); large "
		        "messages are copied through shared buffers instead",
		        why);
	shm->told_of_cma = true;
}

static void try_peer(struct sl_shm_lane *lane)
{
	uint64_t endpoint = 0;
	struct iovec local = { &endpoint, sizeof(endpoint) };
	struct iovec remote = { (void *)(uintptr_t)lane->segment->address, sizeof(endpoint) };

	if (!lane->pid)
		note_refusal(lane, "it is in another pid namespace");
	else if (process_vm_readv(lane->pid, &local, 1, &remote, 1, 0) < 0)
		note_refusal(lane, strerror(errno));
	else if (endpoint != lane->endpoint)
		note_refusal(lane, "its pid names another process");
	else
		lane->cma = SL_CMA_ALLOWED;
}

bool sl_shm_can_copy(struct sl_lane *lane)
{
	struct sl_shm_lane *end = sl_shm_lane(lane);

	if (end->cma == SL_CMA_UNTRIED && sl_shm_rail(lane->rail)->env->config.cma)
		try_peer(end);
	return end->cma == SL_CMA_ALLOWED;
}

int sl_shm_copy(struct sl_lane *lane, const struct sl_work *work)
{
	struct sl_shm_lane *end = sl_shm_lane(lane);
	struct iovec local[SL_MAX_SGE], remote = { (void *)(uintptr_t)work->remote_address, 0 };
	ssize_t copied;

	if (!sl_shm_can_copy(lane))
		return -EPERM;
	for (unsigned i = 0; i < work->sge_count; i++) {
		local[i].iov_base = (void *)(uintptr_t)work->sge[i].address;
		local[i].iov_len = work->sge[i].length;
		remote.iov_len += work->sge[i].length;
	}
	/* A peer that closed with the transfer unfinished has its buffer back. */
	if (atomic_load(&end->segment->closed))
		return -EPIPE;
	copied = work->opcode == SL_WORK_READ
	                 ? process_vm_readv(end->pid, local, work->sge_count, &remote, 1, 0)
	                 : process_vm_writev(end->pid, local, work->sge_count, &remote, 1, 0);
	if (copied < 0) {
		int error = errno;

		if (error == EPERM || error == ENOSYS)
			note_refusal(end, strerror(error));
		return -error;
	}
	if (atomic_load(&end->segment->closed))
		return -EPIPE;
	return (size_t)copied == remote.iov_len ? 0 : -EFAULT;
}

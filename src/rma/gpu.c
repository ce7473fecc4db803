/* gpu.c: accesses that this process does itself, and in which a GPU has a part. */
#include "rma/internal.h"

/* Operands are needed on the host. A result waits there until the operation has succeeded. */
static int stage_atomic(struct sl_rma *rma, struct sl_access *access, struct sl_request *request)
{
	struct sl_gpu *gpu = rma->chunks->gpu;
	size_t length = access->length, inputs = sl_atomic_inputs(access->op);
	struct sl_buffer result = { .bytes = access->result,
		                    .length = access->result ? length : 0 };
	struct sl_gpu_buffer *buffer;
	uint8_t *room;
	int status = sl_gpu_buffer_open(gpu, &result, (inputs + 1) * length, &buffer);

	if (!status && !buffer)
		status = sl_request_alloc_bytes(rma->requests, request, inputs * length);
	if (status)
		return status;
	room = buffer ? buffer->room : request->buffer.bytes;
	if (buffer) {
		buffer->result = access->result = room + inputs * length;
		request->buffer = sl_gpu_as_packer(buffer);
		request->traits |= SL_TRAIT_GPU;
	}
	if (inputs > 0)
		status = sl_gpu_fetch(gpu, room, access->operand, length);
	if (inputs > 1 && !status)
		status = sl_gpu_fetch(gpu, room + length, access->compare, length);
	access->operand = inputs > 0 ? room : NULL;
	access->compare = inputs > 1 ? room + length : NULL;
	return status;
}

int sl_rma_find_gpu(struct sl_rma *rma, struct sl_access *access, struct sl_request *request)
{
	int status;

	if (access->kind == SL_RMA_ATOMIC)
		return stage_atomic(rma, access, request);
	status = sl_request_find_gpu(rma->requests, request, rma->chunks->gpu);
	if (!status && sl_request_gpu(request) && access->flags & SLUICE_COPY)
		status = sl_request_leave_gpu(rma->requests, request);
	return status;
}

static int copy_blocks(const struct sl_access *access, bool put, const struct sl_buffer *remote,
                       const struct sl_buffer *local)
{
	size_t block = access->block ? access->block : access->length;
	int status = 0;

	for (size_t at = 0, there = 0; !status && at < access->length;
	     at += block, there += access->stride)
		status = put ? sl_gpu_move(remote, there, local, at, block)
		             : sl_gpu_move(local, at, remote, there, block);
	return status;
}

/* The values are copied out, changed and copied back, unless they are as they were. */
static int update(struct sl_rma *rma, const struct sl_access *access,
                  const struct sl_buffer *remote)
{
	size_t length = access->length;
	uint8_t *old = sl_alloc(rma->link->env, 2 * length);
	struct sl_buffer values = { .bytes = old, .length = length };
	int status = old ? copy_blocks(access, false, remote, &values) : -ENOMEM;

	if (!status) {
		values.bytes = memcpy(old + length, old, length);
		sl_atomic_apply(access, values.bytes);
		if (memcmp(old, values.bytes, length) != 0)
			status = copy_blocks(access, true, remote, &values);
	}
	sl_free(rma->link->env, old);
	return status;
}

int sl_gpu_apply(struct sl_rma *rma, const struct sl_region_info *info,
                 const struct sl_access *access, const struct sl_buffer *buffer)
{
	bool put = access->kind == SL_RMA_PUT, atomic = access->kind == SL_RMA_ATOMIC;
	uint8_t *base = info->on_gpu ? (uint8_t *)(uintptr_t)info->address : info->mapping;
	struct sl_buffer remote = { .bytes = base + (access->address - info->address),
		                    .length = sl_access_span(access) };
	struct sl_gpu_buffer region;
	int status, late;

	atomic_thread_fence(memory_order_seq_cst);
	if (!info->on_gpu)
		return copy_blocks(access, put, &remote, buffer);
	status = sl_gpu_buffer_begin(&region, rma->chunks->gpu, &info->gpu->memory, remote);
	if (status)
		return status;
	remote = sl_gpu_as_packer(&region);
	if (atomic)
		pthread_mutex_lock(&info->gpu->lock);
	status = atomic ? update(rma, access, &remote) : copy_blocks(access, put, &remote, buffer);
	late = sl_gpu_buffer_end(&region, !status);
	if (atomic)
		pthread_mutex_unlock(&info->gpu->lock);
	return status ? status : late;
}

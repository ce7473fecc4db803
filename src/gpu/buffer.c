#include "gpu/buffer.h"

#include <errno.h>

#include "gpu/stage.h"

static struct sl_gpu_buffer *owner_of(struct sluice_packer *packer)
{
	return SL_OWNER(packer, struct sl_gpu_buffer, packer);
}

static void pack(struct sluice_packer *packer, size_t offset, void *to, size_t length)
{
	size_t done = 0;

	while (done < length && !owner_of(packer)->status) {
		struct iovec run = sl_gpu_stage_read(owner_of(packer), offset + done);
		size_t step = SL_MIN(run.iov_len, length - done);

		sl_copy((uint8_t *)to + done, run.iov_base, step);
		done += step;
	}
	memset((uint8_t *)to + done, 0, length - done);
}

static void unpack(struct sluice_packer *packer, size_t offset, const void *from, size_t length)
{
	sl_gpu_stage_write(owner_of(packer), offset, from, length);
}

struct sl_gpu_buffer *sl_gpu_buffer_of(const struct sl_buffer *buffer)
{
	return buffer->pieces == SL_PACKED && buffer->packer->unpack == unpack
	               ? owner_of(buffer->packer)
	               : NULL;
}

static bool holds(uint64_t base, uint64_t size, uint64_t address, uint64_t length)
{
	return size <= UINT64_MAX - base && address - base <= size &&
	       length <= size - (address - base);
}

int sl_gpu_buffer_begin(struct sl_gpu_buffer *buffer, struct sl_gpu *gpu,
                        const struct sl_gpu_memory *memory, struct sl_buffer pieces)
{
	*buffer = (struct sl_gpu_buffer){
		.packer = { pack, unpack }, .pieces = pieces, .gpu = gpu, .memory = *memory
	};
	if (pieces.pieces ||
	    !holds(memory->base, memory->size, (uintptr_t)pieces.bytes, pieces.length))
		buffer->memory.kind = SL_GPU_OPAQUE;
	return sl_gpu_find_site(gpu, memory->place, &buffer->site);
}

static void set_share(struct sl_gpu_buffer *buffer, struct sl_gpu_share *share)
{
	if (buffer->share)
		sl_gpu_share_release(buffer->gpu, buffer->share);
	buffer->share = share;
}

int sl_gpu_buffer_end(struct sl_gpu_buffer *buffer, bool succeeded)
{
	struct sl_stats *stats = buffer->gpu->stats;

	if (buffer->result && succeeded)
		sl_gpu_stage_write(buffer, 0, buffer->result, buffer->pieces.length);
	sl_gpu_stage_settle(buffer);
	set_share(buffer, NULL);
	if (succeeded && !buffer->status) {
		stats->gpu_ipc += buffer->way == SL_GPU_IPC;
		stats->gpu_direct += buffer->way == SL_GPU_DIRECT;
		stats->gpu_staged += buffer->way == SL_GPU_STAGED;
	}
	return buffer->status;
}

int sl_gpu_buffer_open(struct sl_gpu *gpu, const struct sl_buffer *pieces, size_t room,
                       struct sl_gpu_buffer **opened)
{
	struct sl_gpu_memory memory = { .kind = SL_GPU_HOST };
	size_t list = pieces->pieces * sizeof(*pieces->iov);
	struct sl_buffer copy = *pieces;
	struct sl_gpu_buffer *buffer;
	int status = 0;

	*opened = NULL;
	for (size_t at = 0; !status && memory.kind == SL_GPU_HOST && at < pieces->length;) {
		struct iovec run = sl_buffer_run(pieces, at);

		status = sl_gpu_classify(gpu->env, run.iov_base, &memory);
		at += run.iov_len;
	}
	if (status || memory.kind == SL_GPU_HOST)
		return status;
	room = sl_align_up(room, sizeof(void *));
	buffer = sl_alloc(gpu->env, sizeof(*buffer) + room + list);
	if (!buffer)
		return -ENOMEM;
	if (list)
		copy.iov = memcpy(buffer->room + room, pieces->iov, list);
	status = sl_gpu_buffer_begin(buffer, gpu, &memory, copy);
	if (status)
		sl_free(gpu->env, buffer);
	else
		*opened = buffer;
	return status;
}

int sl_gpu_buffer_close(struct sl_gpu_buffer *buffer, bool succeeded)
{
	int status = sl_gpu_buffer_end(buffer, succeeded);

	sl_free(buffer->gpu->env, buffer);
	return status;
}

int sl_gpu_fetch(struct sl_gpu *gpu, void *to, const void *from, size_t length)
{
	struct sl_buffer source = { .bytes = (uint8_t *)from, .length = length };
	struct sl_gpu_buffer *buffer;
	int status = sl_gpu_buffer_open(gpu, &source, 0, &buffer);

	if (status)
		return status;
	if (buffer)
		source = sl_gpu_as_packer(buffer);
	sl_buffer_read(&source, 0, to, length);
	return buffer ? sl_gpu_buffer_close(buffer, true) : 0;
}

static void take_way(struct sl_gpu_buffer *buffer, enum sl_gpu_way way)
{
	buffer->way = (uint8_t)SL_MAX(buffer->way, way);
}

/* Nothing is written in place of bytes that could not be read. A write to a GPU takes a stage,
 * which is never the one that has just been read. */
static int move_by_stages(const struct sl_buffer *to, size_t to_offset, struct sl_gpu_buffer *from,
                          size_t from_offset, size_t length)
{
	for (size_t done = 0, step; done < length && !from->status; done += step) {
		struct iovec run = sl_gpu_stage_read(from, from_offset + done);

		step = SL_MIN(run.iov_len, length - done);
		if (step)
			sl_buffer_write(to, to_offset + done, run.iov_base, step);
	}
	return from->status;
}

int sl_gpu_move(const struct sl_buffer *to, size_t to_offset, const struct sl_buffer *from,
                size_t from_offset, size_t length)
{
	struct sl_gpu_buffer *target = sl_gpu_buffer_of(to), *source = sl_gpu_buffer_of(from);

	if (!source) {
		sl_buffer_copy(to, to_offset, from, from_offset, length);
		return 0;
	}
	if (!target || source->pieces.pieces || target->pieces.pieces || !length)
		return move_by_stages(to, to_offset, source, from_offset, length);
	take_way(source, SL_GPU_IPC);
	take_way(target, SL_GPU_IPC);
	source->status = sl_gpu_copy(target->gpu, target->site, SL_GPU_AWAITED,
	                             target->pieces.bytes + to_offset,
	                             source->pieces.bytes + from_offset, length);
	if (!source->status)
		source->status = sl_gpu_stage_wait(target->gpu, target->site);
	return source->status;
}

/* Shares. */

static bool take_share(struct sl_gpu_buffer *buffer, struct sl_gpu_share *share,
                       enum sl_gpu_way way)
{
	if (!share)
		return false;
	set_share(buffer, share);
	take_way(buffer, way);
	return true;
}

bool sl_gpu_buffer_offer(struct sl_gpu_buffer *buffer)
{
	if (buffer->memory.kind != SL_GPU_PLAIN || !buffer->gpu->env->config.gpu_ipc ||
	    !take_share(buffer, sl_gpu_share_offer(buffer->gpu, buffer->site, &buffer->memory),
	                SL_GPU_IPC))
		return false;
	buffer->offer = (struct sl_buffer){ .bytes = (uint8_t *)&buffer->share->offer,
		                            .length = sizeof(buffer->share->offer) };
	return true;
}

/* A mapping that it has stays, since copies may be using it. */
bool sl_gpu_buffer_map(struct sl_gpu_buffer *buffer, uint32_t peer, const struct sl_wire_gpu *offer,
                       uint64_t address, size_t length)
{
	if (buffer->share)
		return sl_gpu_buffer_has(buffer, SL_GPU_MAPPING);
	return !buffer->pieces.pieces && buffer->gpu->env->config.gpu_ipc &&
	       holds(offer->base, offer->size, address, length) &&
	       take_share(buffer, sl_gpu_share_map(buffer->gpu, buffer->site, peer, offer),
	                  SL_GPU_IPC);
}

bool sl_gpu_buffer_register(struct sl_gpu_buffer *buffer, unsigned access)
{
	uintptr_t start = (uintptr_t)buffer->pieces.bytes;

	if (buffer->share)
		return sl_gpu_buffer_has(buffer, SL_GPU_REGISTRATION);
	return buffer->memory.kind == SL_GPU_PLAIN && buffer->gpu->adapters &&
	       buffer->gpu->env->config.gpu_direct &&
	       take_share(buffer,
	                  sl_gpu_share_register(
				  buffer->gpu, buffer->site, &buffer->memory,
				  (struct sl_extent){ start, start + buffer->pieces.length },
				  access),
	                  SL_GPU_DIRECT);
}

int sl_gpu_buffer_launch(struct sl_gpu_buffer *buffer, bool to_peer, size_t offset,
                         uint64_t address, size_t length, struct sl_gpu_flight *flight)
{
	uint8_t *theirs = buffer->share->mapping + (address - buffer->share->need.range.start);
	uint8_t *ours = buffer->pieces.bytes + offset;
	int status = sl_gpu_copy(buffer->gpu, buffer->site, SL_GPU_POLLED, to_peer ? theirs : ours,
	                         to_peer ? ours : theirs, length);

	if (!status)
		sl_gpu_launch(buffer->gpu, buffer->site, flight);
	return status;
}

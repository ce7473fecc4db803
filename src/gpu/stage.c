#include "gpu/stage.h"

#include <unistd.h>

#include "gpu/buffer.h"

/* A copy costs some microseconds whatever its length, which this much takes to cross the bus. */
#define STAGE_SIZE (256 * SL_KIB)
#define STAGES 16

struct stage {
	struct sl_gpu_buffer *owner; /* NULL while it is free */
	uint8_t *bytes;
	size_t offset, length; /* in the owner */
	uint64_t used;
	bool written; /* by the CPU; otherwise the CPU reads it */
	bool open;    /* it is written, and its copy has not started */
	bool copying;
};

struct sl_gpu_stages {
	const struct sl_gpu_site *pinned_by; /* or NULL */
	uint64_t clock;
	struct stage all[STAGES];
};

// NOLINTBEGIN(bugprone-macro-parentheses): `stage` is a name to declare
#define each_stage(stage_, gpu)                                                               \
	for (struct stage *stage_ = (gpu)->stages->all; stage_ < (gpu)->stages->all + STAGES; \
	     stage_++)
// NOLINTEND(bugprone-macro-parentheses)

bool sl_gpu_stages_open(struct sl_gpu *gpu)
{
	const struct sl_system *system = gpu->env->system;
	uint8_t *bytes;

	if (gpu->stages)
		return true;
	bytes = system->alloc(system, STAGES * STAGE_SIZE, (size_t)sysconf(_SC_PAGESIZE));
	gpu->stages = bytes ? sl_zalloc(gpu->env, sizeof(*gpu->stages)) : NULL;
	if (!gpu->stages) {
		sl_free(gpu->env, bytes);
		return false;
	}
	for (size_t i = 0; i < STAGES; i++)
		gpu->stages->all[i].bytes = bytes + i * STAGE_SIZE;
	return true;
}

/* Memory that the driver would not let go of must not be handed out again. */
void sl_gpu_stages_close(struct sl_gpu *gpu)
{
	if (gpu->stages && !gpu->stages->pinned_by)
		sl_free(gpu->env, gpu->stages->all->bytes);
	sl_free(gpu->env, gpu->stages);
}

void sl_gpu_stages_pin(struct sl_gpu *gpu, const struct sl_gpu_site *site)
{
	struct sl_gpu_stages *stages = gpu->stages;
	int error = stages->pinned_by
	                    ? 0
	                    : gpu->driver->host_register(stages->all->bytes, STAGES * STAGE_SIZE,
	                                                 SL_GPU_HOST_PORTABLE);

	if (error)
		sl_warn(gpu->env,
		        "the %s driver could not pin 4 MiB (%s), so copies to and from the GPU are "
		        "slower; check the job's memory",
		        gpu->driver->name, gpu->driver->explain(error));
	else if (!stages->pinned_by)
		stages->pinned_by = site;
}

void sl_gpu_stages_leave(struct sl_gpu *gpu, const struct sl_gpu_site *site, bool alive)
{
	struct sl_gpu_stages *stages = gpu->stages;

	if (stages->pinned_by == site &&
	    (!alive || !gpu->driver->host_unregister(stages->all->bytes)))
		stages->pinned_by = NULL;
}

static void start_copy(struct stage *stage)
{
	struct sl_gpu_buffer *buffer = stage->owner;

	stage->open = false;
	for (size_t done = 0, step; !buffer->status && done < stage->length; done += step) {
		struct iovec run = sl_buffer_run(&buffer->pieces, stage->offset + done);
		uint8_t *ours = stage->bytes + done;

		step = SL_MIN(run.iov_len, stage->length - done);
		buffer->status = sl_gpu_copy(buffer->gpu, buffer->site, SL_GPU_AWAITED,
		                             stage->written ? run.iov_base : ours,
		                             stage->written ? ours : run.iov_base, step);
		stage->copying |= !buffer->status;
	}
}

int sl_gpu_stage_wait(struct sl_gpu *gpu, const struct sl_gpu_site *site)
{
	int status = sl_gpu_wait(gpu, site, SL_GPU_AWAITED);

	each_stage (stage, gpu) {
		if (!stage->copying || stage->owner->site != site)
			continue;
		stage->copying = false;
		if (status)
			stage->owner->status = status;
	}
	return status;
}

static void finish_copy(struct stage *stage)
{
	if (stage->open)
		start_copy(stage);
	if (stage->copying)
		sl_gpu_stage_wait(stage->owner->gpu, stage->owner->site);
}

static void vacate(struct stage *stage)
{
	finish_copy(stage);
	stage->owner->stages--;
	stage->owner = NULL;
	stage->used = 0;
}

/* The first that is free, whose lines may be warm, or else the one that has rested longest. */
static struct stage *take(struct sl_gpu_buffer *buffer, size_t offset, bool written)
{
	struct stage *oldest = buffer->gpu->stages->all;

	each_stage (stage, buffer->gpu)
		if (stage->used < oldest->used)
			oldest = stage;
	if (oldest->owner)
		vacate(oldest);
	*oldest = (struct stage){ .owner = buffer,
		                  .bytes = oldest->bytes,
		                  .offset = offset,
		                  .used = ++buffer->gpu->stages->clock,
		                  .written = written,
		                  .open = written };
	buffer->stages++;
	buffer->way = SL_GPU_STAGED;
	return oldest;
}

/* The stage that has the byte at `offset`, or will have. */
static struct stage *load(struct sl_gpu_buffer *buffer, size_t offset)
{
	struct stage *made;

	each_stage (stage, buffer->gpu) {
		if (stage->owner == buffer && !stage->written &&
		    offset - stage->offset < stage->length) {
			stage->used = ++buffer->gpu->stages->clock;
			return stage;
		}
	}
	made = take(buffer, offset, false);
	made->length = SL_MIN(STAGE_SIZE, buffer->pieces.length - offset);
	start_copy(made);
	return made;
}

struct iovec sl_gpu_stage_read(struct sl_gpu_buffer *buffer, size_t offset)
{
	struct stage *stage = load(buffer, offset);
	size_t end = stage->offset + stage->length;

	finish_copy(stage);
	each_stage (passed, buffer->gpu)
		if (passed->owner == buffer && passed->offset + passed->length == stage->offset)
			vacate(passed);
	/* With every stage taken, reading ahead would only push out what another is about to use.
	 */
	each_stage (spare, buffer->gpu) {
		if (!spare->owner && end < buffer->pieces.length) {
			load(buffer, end);
			break;
		}
	}
	return (struct iovec){ stage->bytes + (offset - stage->offset),
		               buffer->status ? 0 : end - offset };
}

/* The stage to which bytes at `offset` are added. Copies start in the order of the writes. */
static struct stage *extend(struct sl_gpu_buffer *buffer, size_t offset)
{
	each_stage (stage, buffer->gpu) {
		if (stage->owner != buffer || !stage->open)
			continue;
		if (stage->offset + stage->length == offset) {
			stage->used = ++buffer->gpu->stages->clock;
			return stage;
		}
		start_copy(stage);
	}
	return take(buffer, offset, true);
}

void sl_gpu_stage_write(struct sl_gpu_buffer *buffer, size_t offset, const void *from,
                        size_t length)
{
	for (size_t done = 0, step; done < length && !buffer->status; done += step) {
		struct stage *stage = extend(buffer, offset + done);

		step = SL_MIN(length - done, STAGE_SIZE - stage->length);
		sl_copy(stage->bytes + stage->length, (const uint8_t *)from + done, step);
		stage->length += step;
		if (stage->length == STAGE_SIZE)
			start_copy(stage);
	}
}

void sl_gpu_stage_settle(struct sl_gpu_buffer *buffer)
{
	if (!buffer->stages)
		return;
	each_stage (stage, buffer->gpu)
		if (stage->owner == buffer && stage->open)
			start_copy(stage);
	each_stage (stage, buffer->gpu)
		if (stage->owner == buffer)
			vacate(stage);
}

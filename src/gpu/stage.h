/* stage.h: the pinned buffers through which the CPU reads and writes a GPU's memory.
 *
 * They are a cache of the open buffers, which reads ahead and writes behind. So the GPU copies one
 * stage while the CPU fills or empties another, and any number of transfers share a few. A failure
 * is left in the buffer's `status`.
 */
#ifndef SL_GPU_STAGE_H
#define SL_GPU_STAGE_H

#include <sys/uio.h>

#include "gpu/gpu.h"

struct sl_gpu_buffer;

/* Bytes from `offset` on, which is inside the buffer; none after a failure. They last until the
 * next call. */
struct iovec sl_gpu_stage_read(struct sl_gpu_buffer *buffer, size_t offset);
void sl_gpu_stage_write(struct sl_gpu_buffer *buffer, size_t offset, const void *from,
                        size_t length);
/* Lands what was written, and forgets what was read. */
void sl_gpu_stage_settle(struct sl_gpu_buffer *buffer);
/* Waits for the site's awaited stream, whose failure is also that of the stages on it. */
int sl_gpu_stage_wait(struct sl_gpu *gpu, const struct sl_gpu_site *site);

/* For gpu.c. Opening may be repeated. The other two are called in the site's place, unless it is
 * not `alive`. */
bool sl_gpu_stages_open(struct sl_gpu *gpu);
void sl_gpu_stages_close(struct sl_gpu *gpu);
void sl_gpu_stages_pin(struct sl_gpu *gpu, const struct sl_gpu_site *site);
void sl_gpu_stages_leave(struct sl_gpu *gpu, const struct sl_gpu_site *site, bool alive);

#endif

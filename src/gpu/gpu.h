/* gpu.h: an endpoint's use of GPUs: its streams, and the copies on them.
 *
 * Nothing is loaded or allocated until a caller names GPU memory. Once a place has been used,
 * nothing on the way of an operation waits for a kernel, unless a share has to be dropped.
 */
#ifndef SL_GPU_GPU_H
#define SL_GPU_GPU_H

#include "base/stats.h"
#include "device/device.h"
#include "gpu/driver.h"

enum sl_gpu_stream {
	SL_GPU_AWAITED, /* its copies are waited for */
	SL_GPU_POLLED,  /* its copies are flights */
	SL_GPU_STREAMS
};

/* The endpoint's presence in one place. */
struct sl_gpu_site {
	struct sl_list node;
	struct sl_gpu_place place;
	uint64_t generation;
	void *streams[SL_GPU_STREAMS];
	void *event;                       /* follows the `marked` flights */
	struct sl_list marked, unmarked;   /* so one event serves all that started in a pass */
	uint32_t near_ports, ports_ranked; /* a bit for each of the nearest, and of how many */
};

/* A copy between two GPUs' memories that nobody waits for. */
struct sl_gpu_flight {
	struct sl_list node;
	int status;
};

struct sl_gpu_stages;

struct sl_gpu {
	uint32_t flights;
	const struct sl_env *env;
	struct sl_stats *stats;
	struct sl_domain *adapters;         /* or NULL */
	const struct sl_gpu_driver *driver; /* NULL until the first site */
	struct sl_list sites;
	struct sl_gpu_stages *stages;
	struct sl_list shares; /* the last used comes last */
	uint32_t share_count;
	unsigned told; /* a bit for each kind of share whose refusal has been printed */
};

void sl_gpu_init(struct sl_gpu *gpu, const struct sl_env *env, struct sl_stats *stats,
                 struct sl_domain *adapters);
/* Every buffer has been closed. */
void sl_gpu_destroy(struct sl_gpu *gpu);

/* These print the driver's error, and return -EIO or -ENOMEM. Without a driver, all memory is the
 * host's. */
int sl_gpu_classify(const struct sl_env *env, const void *pointer, struct sl_gpu_memory *memory);
int sl_gpu_find_site(struct sl_gpu *gpu, struct sl_gpu_place place, struct sl_gpu_site **found);
int sl_gpu_copy(struct sl_gpu *gpu, const struct sl_gpu_site *site, enum sl_gpu_stream stream,
                void *to, const void *from, size_t length);
int sl_gpu_wait(struct sl_gpu *gpu, const struct sl_gpu_site *site, enum sl_gpu_stream stream);

/* False after a reset of the device, which has freed all that the site had of the driver's. */
bool sl_gpu_site_is_alive(const struct sl_gpu *gpu, const struct sl_gpu_site *site);

/* Counts a copy that has just been put on the site's polled stream. */
static inline void sl_gpu_launch(struct sl_gpu *gpu, struct sl_gpu_site *site,
                                 struct sl_gpu_flight *flight)
{
	sl_list_append(&site->unmarked, &flight->node);
	gpu->flights++;
}

/* Moves the flights that have ended to `landed`. With `all`, it waits for every one. */
void sl_gpu_poll(struct sl_gpu *gpu, bool all, struct sl_list *landed);

/* Sets `error` to the driver's answer to a call that is made in a place. */
#define SL_GPU_CALL(error, driver, place, call)                        \
	do {                                                           \
		int previous_;                                         \
		if (!((error) = (driver)->enter(place, &previous_))) { \
			(error) = (driver)->call;                      \
			(driver)->leave(previous_);                    \
		}                                                      \
	} while (0)

#endif

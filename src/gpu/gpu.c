#include "gpu/gpu.h"

#include <errno.h>

#include "gpu/share.h"
#include "gpu/stage.h"

static SL_COLD int report(const struct sl_env *env, const char *what, int error)
{
	const struct sl_gpu_driver *driver = sl_gpu_driver(env, NULL);

	sl_error(env,
	         "the %s driver could not %s: %s; check that the buffer is still allocated and "
	         "long enough, that no kernel has faulted, and that the GPU has memory left",
	         driver->name, what, driver->explain(error));
	return -EIO;
}

int sl_gpu_classify(const struct sl_env *env, const void *pointer, struct sl_gpu_memory *memory)
{
	const struct sl_gpu_driver *driver = sl_gpu_driver(env, NULL);
	int error;

	memory->kind = SL_GPU_HOST;
	error = driver ? driver->classify(pointer, memory) : 0;
	return error ? report(env, "say where a buffer lies", error) : 0;
}

/* Sites. */

static struct sl_gpu_site *site_of(struct sl_list *node)
{
	return SL_OWNER(node, struct sl_gpu_site, node);
}

bool sl_gpu_site_is_alive(const struct sl_gpu *gpu, const struct sl_gpu_site *site)
{
	uint64_t generation;

	return !gpu->driver->generation(site->place, &generation) && generation == site->generation;
}

static void empty_site(struct sl_gpu *gpu, struct sl_gpu_site *site, bool alive)
{
	const struct sl_gpu_driver *driver = gpu->driver;
	int previous;

	sl_gpu_shares_leave(gpu, site);
	alive = alive && !driver->enter(site->place, &previous);
	sl_gpu_stages_leave(gpu, site, alive);
	for (unsigned i = 0; i < SL_GPU_STREAMS; i++) {
		if (alive && site->streams[i])
			driver->stream_destroy(site->streams[i]);
		site->streams[i] = NULL;
	}
	if (alive && site->event)
		driver->event_destroy(site->event);
	site->event = NULL;
	if (alive)
		driver->leave(previous);
}

/* Without an event, flights are waited for. */
static int furnish_site(struct sl_gpu *gpu, struct sl_gpu_site *site)
{
	const struct sl_gpu_driver *driver = gpu->driver;
	int previous, error = driver->enter(site->place, &previous);

	if (error)
		return error;
	for (unsigned i = 0; !error && i < SL_GPU_STREAMS; i++)
		if (!site->streams[i] &&
		    (error = driver->stream_create(&site->streams[i], SL_GPU_STREAM_NON_BLOCKING)))
			site->streams[i] = NULL;
	if (!error && driver->event_create(&site->event, SL_GPU_EVENT_UNTIMED))
		site->event = NULL;
	if (!error)
		sl_gpu_stages_pin(gpu, site);
	driver->leave(previous);
	return error;
}

static struct sl_gpu_site *known_site(struct sl_gpu *gpu, struct sl_gpu_place place)
{
	struct sl_gpu_site *site;

	sl_list_each (node, &gpu->sites)
		if (site_of(node)->place.context == place.context &&
		    site_of(node)->place.device == place.device)
			return site_of(node);
	if (!sl_gpu_stages_open(gpu) || !(site = sl_zalloc(gpu->env, sizeof(*site))))
		return NULL;
	gpu->driver = sl_gpu_driver(gpu->env, NULL);
	site->place = place;
	sl_list_init_all(&site->marked, &site->unmarked);
	sl_list_append(&gpu->sites, &site->node);
	return site;
}

int sl_gpu_find_site(struct sl_gpu *gpu, struct sl_gpu_place place, struct sl_gpu_site **found)
{
	struct sl_gpu_site *site = *found = known_site(gpu, place);
	uint64_t generation;
	int error;

	if (!site)
		return -ENOMEM;
	error = gpu->driver->generation(place, &generation);
	if (!error && generation != site->generation) {
		empty_site(gpu, site, false);
		site->generation = generation;
	}
	if (!error && !site->streams[SL_GPU_STREAMS - 1])
		error = furnish_site(gpu, site);
	return error ? report(gpu->env, "make a stream", error) : 0;
}

void sl_gpu_init(struct sl_gpu *gpu, const struct sl_env *env, struct sl_stats *stats,
                 struct sl_domain *adapters)
{
	*gpu = (struct sl_gpu){ .env = env, .stats = stats, .adapters = adapters };
	sl_list_init_all(&gpu->sites, &gpu->shares);
}

void sl_gpu_destroy(struct sl_gpu *gpu)
{
	while (!sl_list_empty(&gpu->sites)) {
		struct sl_gpu_site *site = site_of(sl_list_pop(&gpu->sites));

		empty_site(gpu, site, sl_gpu_site_is_alive(gpu, site));
		sl_free(gpu->env, site);
	}
	sl_gpu_stages_close(gpu);
}

/* Copies. */

int sl_gpu_copy(struct sl_gpu *gpu, const struct sl_gpu_site *site, enum sl_gpu_stream stream,
                void *to, const void *from, size_t length)
{
	int error;

	SL_GPU_CALL(error, gpu->driver, site->place, copy(to, from, length, site->streams[stream]));
	return error ? report(gpu->env, "start a copy", error) : 0;
}

/* CUDA's manual lets a wait refuse a thread with no context. It is tried even so, since a copy that
 * is given up may still land. */
int sl_gpu_wait(struct sl_gpu *gpu, const struct sl_gpu_site *site, enum sl_gpu_stream stream)
{
	int previous, outside = gpu->driver->enter(site->place, &previous);
	int error = gpu->driver->stream_wait(site->streams[stream]);

	if (!outside)
		gpu->driver->leave(previous);
	return error ? report(gpu->env, "finish a copy", error) : 0;
}

static void land(struct sl_gpu *gpu, struct sl_list *flights, int status, struct sl_list *landed)
{
	sl_list_each (node, flights) {
		SL_OWNER(node, struct sl_gpu_flight, node)->status = status;
		gpu->flights--;
	}
	sl_list_splice(landed, flights);
}

/* False: the event cannot tell. */
static bool follow_event(struct sl_gpu *gpu, struct sl_gpu_site *site, struct sl_list *landed)
{
	int error = sl_list_empty(&site->marked) ? 0 : gpu->driver->event_query(site->event);

	if (error)
		return error == SL_GPU_NOT_READY;
	land(gpu, &site->marked, 0, landed);
	if (sl_list_empty(&site->unmarked))
		return true;
	sl_list_splice(&site->marked, &site->unmarked);
	SL_GPU_CALL(error, gpu->driver, site->place,
	            event_record(site->event, site->streams[SL_GPU_POLLED]));
	return !error;
}

void sl_gpu_poll(struct sl_gpu *gpu, bool all, struct sl_list *landed)
{
	sl_list_each (node, &gpu->sites) {
		struct sl_gpu_site *site = site_of(node);

		if ((sl_list_empty(&site->marked) && sl_list_empty(&site->unmarked)) ||
		    (!all && site->event && follow_event(gpu, site, landed)))
			continue;
		sl_list_splice(&site->marked, &site->unmarked);
		land(gpu, &site->marked, sl_gpu_wait(gpu, site, SL_GPU_POLLED), landed);
	}
}

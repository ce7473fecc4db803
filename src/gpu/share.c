#include "gpu/share.h"

#include <pthread.h>
#include <string.h>
#include <unistd.h>

/* Registrations use up the GPU's window on the bus, so they cover only the pieces of this size that
 * a buffer touches. */
#define REGISTRATION_UNIT (2 * SL_MIB)
/* A refusal may have had a passing cause, such as a full window. */
#define RETRY_AFTER 256

static pthread_once_t drawn = PTHREAD_ONCE_INIT;
static uint64_t token;

static void draw_token(void)
{
	token = sl_linux.random(&sl_linux);
}

/* Simulated processes differ by their systems. */
static uint64_t own_process(const struct sl_env *env)
{
	pthread_once(&drawn, draw_token);
	return token ^ (uintptr_t)env->system;
}

/* Making shares. */

bool sl_gpu_describe(const struct sl_env *env, const struct sl_gpu_memory *memory,
                     struct sl_wire_gpu *offer, const char **why)
{
	const struct sl_gpu_driver *driver = sl_gpu_driver(env, NULL);
	struct sl_gpu_handle handle = { { 0 } };
	int error;

	SL_GPU_CALL(error, driver, memory->place, ipc_get(&handle, (void *)memory->base));
	*offer = (struct sl_wire_gpu){ .process = own_process(env),
		                       .id = memory->id,
		                       .base = memory->base,
		                       .size = memory->size };
	memcpy(offer->handle, &handle, sizeof(handle));
	if (error)
		*why = driver->explain(error);
	return !error;
}

bool sl_gpu_register(const struct sl_env *env, struct sl_domain *adapters,
                     const struct sl_gpu_memory *memory, struct sl_extent range, unsigned access,
                     struct sl_gpu_registration *made, const char **why)
{
	const struct sl_gpu_driver *driver = sl_gpu_driver(env, NULL);
	uintptr_t page = (uintptr_t)sysconf(_SC_PAGESIZE), first = range.start & -page;
	struct sl_gpu_range wanted = { (void *)range.start, range.end - range.start, -1, 0 };
	int error;

	SL_GPU_CALL(error, driver, memory->place,
	            export_dmabuf((void *)first, sl_align_up(range.end, page) - first,
	                          memory->place.device, &wanted.dmabuf, &wanted.offset));
	wanted.offset += range.start - first;
	if (!error && (error = adapters->ops->register_gpu(adapters, &wanted, access, &made->keys)))
		env->system->close(env->system, wanted.dmabuf);
	if (error) {
		wanted.dmabuf = -1;
		error = adapters->ops->register_gpu(adapters, &wanted, access, &made->keys);
	}
	made->dmabuf = wanted.dmabuf;
	if (error) {
		made->keys = NULL;
		*why = strerror(-error);
	}
	return !error;
}

void sl_gpu_deregister(const struct sl_env *env, struct sl_domain *adapters,
                       struct sl_gpu_registration *registration)
{
	if (!registration->keys)
		return;
	adapters->ops->deregister_memory(adapters, registration->keys);
	env->system->close(env->system, registration->dmabuf);
}

/* The cache. */

static struct sl_gpu_share *share_of(struct sl_list *node)
{
	return SL_OWNER(node, struct sl_gpu_share, node);
}

static void unmap(struct sl_gpu *gpu, const struct sl_gpu_share *share)
{
	int error;

	if (share->need.process != own_process(gpu->env))
		SL_GPU_CALL(error, gpu->driver, share->need.site->place, ipc_close(share->mapping));
}

static void drop(struct sl_gpu *gpu, struct sl_gpu_share *share)
{
	if (share->need.kind == SL_GPU_REGISTRATION)
		sl_gpu_deregister(gpu->env, gpu->adapters, &share->registration);
	else if (share->need.kind == SL_GPU_MAPPING && share->made &&
	         sl_gpu_site_is_alive(gpu, share->need.site))
		unmap(gpu, share);
	sl_list_unlink(&share->node);
	gpu->share_count--;
	sl_free(gpu->env, share);
}

static bool serves(const struct sl_gpu_need *had, const struct sl_gpu_need *need)
{
	return had->id == need->id && had->process == need->process && had->kind == need->kind &&
	       had->site == need->site && had->range.start <= need->range.start &&
	       had->range.end >= need->range.end && !(need->access & ~had->access);
}

/* Whether its allocation has been freed, as the other has taken its addresses. */
static bool is_displaced(const struct sl_gpu_need *had, const struct sl_gpu_need *need)
{
	return had->process == need->process && had->id != need->id &&
	       had->range.start < need->range.end && need->range.start < had->range.end;
}

/* Holds a share for the need. One that is `fresh` has yet to be made. */
static struct sl_gpu_share *hold(struct sl_gpu *gpu, const struct sl_gpu_need *need, bool *fresh)
{
	struct sl_list *last = gpu->shares.previous;
	struct sl_gpu_share *share;

	while (last != &gpu->shares && !serves(&share_of(last)->need, need))
		last = last->previous;
	*fresh = last == &gpu->shares;
	if (*fresh) {
		sl_list_each_safe (node, &gpu->shares)
			if (!share_of(node)->holds && is_displaced(&share_of(node)->need, need))
				drop(gpu, share_of(node));
		share = sl_zalloc(gpu->env, sizeof(*share));
		if (!share)
			return NULL;
		share->need = *need;
		gpu->share_count++;
	} else {
		share = share_of(last);
		sl_list_unlink(last);
		*fresh = !share->made && ++share->refusals % RETRY_AFTER == 0;
	}
	sl_list_append(&gpu->shares, &share->node);
	share->holds++;
	return share;
}

void sl_gpu_share_release(struct sl_gpu *gpu, struct sl_gpu_share *share)
{
	share->holds--;
	sl_list_each_safe (node, &gpu->shares) {
		if (gpu->share_count <= gpu->env->config.gpu_cache)
			return;
		if (!share_of(node)->holds)
			drop(gpu, share_of(node));
	}
}

/* `why` is that of a share that was fresh, and has been refused. */
static struct sl_gpu_share *if_made(struct sl_gpu *gpu, struct sl_gpu_share *share, const char *why)
{
	static const char *const refusals[] = {
		[SL_GPU_OFFER] = "the driver gives no handle for a buffer",
		[SL_GPU_MAPPING] = "the driver cannot map a peer's buffer",
		[SL_GPU_REGISTRATION] = "the adapter cannot reach the GPU",
	};

	if (!share || share->made)
		return share;
	if (why && !(gpu->told >> share->need.kind & 1)) {
		gpu->told |= 1U << share->need.kind;
		sl_info(gpu->env,
		        "%s (%s), so such buffers go through the host's memory; 'sluice-info "
		        "--check' says more",
		        refusals[share->need.kind], why);
	}
	sl_gpu_share_release(gpu, share);
	return NULL;
}

struct sl_gpu_share *sl_gpu_share_offer(struct sl_gpu *gpu, struct sl_gpu_site *site,
                                        const struct sl_gpu_memory *memory)
{
	struct sl_gpu_need need = { .kind = SL_GPU_OFFER,
		                    .site = site,
		                    .process = own_process(gpu->env),
		                    .id = memory->id,
		                    .range = { memory->base, memory->base + memory->size } };
	const char *why = NULL;
	bool fresh;
	struct sl_gpu_share *share = hold(gpu, &need, &fresh);

	if (share && fresh)
		share->made = sl_gpu_describe(gpu->env, memory, &share->offer, &why);
	return if_made(gpu, share, why);
}

static int open_handle(struct sl_gpu *gpu, struct sl_gpu_share *share,
                       const struct sl_wire_gpu *offer)
{
	struct sl_gpu_handle handle;
	int error;

	memcpy(&handle, offer->handle, sizeof(handle));
	SL_GPU_CALL(error, gpu->driver, share->need.site->place,
	            ipc_open((void **)&share->mapping, handle, SL_GPU_IPC_PEER_ACCESS));
	return error;
}

/* The driver may take a freed neighbour of the allocation for an overlap too. */
static int map_foreign(struct sl_gpu *gpu, struct sl_gpu_share *share,
                       const struct sl_wire_gpu *offer)
{
	int error = open_handle(gpu, share, offer);

	if (error != SL_GPU_ALREADY_MAPPED)
		return error;
	sl_list_each_safe (node, &gpu->shares)
		if (!share_of(node)->holds && share_of(node)->need.process == offer->process)
			drop(gpu, share_of(node));
	return open_handle(gpu, share, offer);
}

/* The offer is a peer's word, so the driver is asked what there is to copy. */
static bool map(struct sl_gpu *gpu, struct sl_gpu_share *share, const struct sl_wire_gpu *offer,
                const char **why)
{
	bool own = offer->process == own_process(gpu->env);
	struct sl_gpu_memory found;
	int error = 0;

	if (own)
		share->mapping = (uint8_t *)(uintptr_t)offer->base;
	else
		error = map_foreign(gpu, share, offer);
	if (error) {
		*why = gpu->driver->explain(error);
		return false;
	}
	if (!gpu->driver->classify(share->mapping, &found) && found.kind != SL_GPU_HOST &&
	    (!own || found.id == offer->id) && offer->size <= found.size &&
	    (uintptr_t)share->mapping - found.base <= found.size - offer->size)
		return true;
	unmap(gpu, share);
	*why = "it is not as the peer described it";
	return false;
}

struct sl_gpu_share *sl_gpu_share_map(struct sl_gpu *gpu, struct sl_gpu_site *site, uint32_t peer,
                                      const struct sl_wire_gpu *offer)
{
	struct sl_gpu_need need = { .kind = SL_GPU_MAPPING,
		                    .site = site,
		                    .process = offer->process,
		                    .id = offer->id,
		                    .range = { offer->base, offer->base + offer->size } };
	const char *why = NULL;
	bool fresh;
	struct sl_gpu_share *share = hold(gpu, &need, &fresh);

	if (share)
		share->peer = peer;
	if (share && fresh)
		share->made = map(gpu, share, offer, &why);
	return if_made(gpu, share, why);
}

struct sl_gpu_share *sl_gpu_share_register(struct sl_gpu *gpu, struct sl_gpu_site *site,
                                           const struct sl_gpu_memory *memory,
                                           struct sl_extent range, unsigned access)
{
	struct sl_gpu_need need = {
		.kind = SL_GPU_REGISTRATION,
		.site = site,
		.process = own_process(gpu->env),
		.id = memory->id,
		.range = { SL_MAX(memory->base, range.start & -REGISTRATION_UNIT),
		           SL_MIN(memory->base + memory->size,
		                  sl_align_up(range.end, REGISTRATION_UNIT)) },
		.access = access,
	};
	const char *why = NULL;
	bool fresh;
	struct sl_gpu_share *share = hold(gpu, &need, &fresh);

	if (share && fresh)
		share->made = sl_gpu_register(gpu->env, gpu->adapters, memory, need.range, access,
		                              &share->registration, &why);
	return if_made(gpu, share, why);
}

void sl_gpu_shares_forget(struct sl_gpu *gpu, uint32_t peer)
{
	sl_list_each_safe (node, &gpu->shares) {
		struct sl_gpu_share *share = share_of(node);

		if (!share->holds && share->need.kind == SL_GPU_MAPPING && share->peer == peer)
			drop(gpu, share);
	}
}

void sl_gpu_shares_leave(struct sl_gpu *gpu, const struct sl_gpu_site *site)
{
	sl_list_each_safe (node, &gpu->shares)
		if (!share_of(node)->holds && share_of(node)->need.site == site)
			drop(gpu, share_of(node));
}

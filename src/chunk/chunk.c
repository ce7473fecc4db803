#include "chunk/chunk.h"

#include <errno.h>

#include "connection/connection.h"
#include "device/topology.h"
#include "link/doubt.h"
#include "link/path.h"
#include "link/send.h"

/* A cached registration covers this many chunks; the next is made while those are on the wire. */
#define CHUNKS_PER_PIN 8
#define SMALLEST_STRIPE (32 * SL_KIB)
/* Copying so little is cheaper than finding a registration. */
#define BOUNCE_SIZE 512U
/* For one-sided buffers that would otherwise be registered at each call. */
#define LARGE_BOUNCE_SIZE (32 * SL_KIB)
#define LARGE_BOUNCE_BUFFERS 8
/* A GPU copies this much in well under a millisecond, and each copy costs the CPU the same. */
#define GPU_CHUNK (256 * SL_MIB)
/* In flight on a path that was chosen for being near the GPU. */
#define NEAR_CHUNKS 4

enum staging {
	UNDECIDED,
	IN_PLACE,
	BOUNCED
};

struct chunk {
	union {
		struct sl_post post;
		struct sl_one_sided_post one_sided;
	};
	struct sl_gpu_flight flight;
	struct sl_request *request;
	uint64_t offset;
	uint8_t *bounce; /* or NULL */
	struct sl_bounce_pool *pool;
	struct sl_pin *pins[SL_MAX_SGE];
	uint8_t pin_count;
	bool in_doubt; /* it was cancelled, and some of it may have landed */
};

static struct chunk *chunk_of(struct sl_list *node)
{
	return SL_OWNER(node, struct chunk, post.node);
}

void sl_chunks_init(struct sl_chunks *chunks, struct sl_link *link, struct sl_regcache *cache,
                    struct sl_gpu *gpu)
{
	*chunks = (struct sl_chunks){ .link = link,
		                      .cache = cache,
		                      .gpu = gpu,
		                      .small = { .size = BOUNCE_SIZE, .count = SL_BOUNCE_BUFFERS },
		                      .large = { .size = LARGE_BOUNCE_SIZE,
		                                 .count = LARGE_BOUNCE_BUFFERS } };
	sl_list_init(&chunks->spare);
}

void sl_chunks_destroy(struct sl_chunks *chunks)
{
	sl_memory_free(chunks->source, &chunks->small.memory);
	sl_memory_free(chunks->source, &chunks->large.memory);
	while (!sl_list_empty(&chunks->spare))
		sl_free(chunks->link->env, chunk_of(sl_list_pop(&chunks->spare)));
}

/* A chunk for the request's next bytes, which stays spare until it is posted; or NULL. */
static struct chunk *next_chunk(struct sl_chunks *chunks, struct sl_request *request)
{
	struct chunk *chunk;

	if (sl_unlikely(sl_list_empty(&chunks->spare))) {
		chunk = sl_zalloc(chunks->link->env, sizeof(*chunk));
		if (!chunk)
			return NULL;
		sl_list_append(&chunks->spare, &chunk->post.node);
	}
	chunk = chunk_of(chunks->spare.previous);
	chunk->request = request;
	chunk->offset = request->offset;
	chunk->post.owner = request->state == SL_REQUEST_ONE_SIDED ? SL_POST_RMA : SL_POST_RNDV;
	chunk->post.length = 0;
	chunk->post.work.flags = chunk->post.work.sge_count = 0;
	return chunk;
}

/* A chunk's local memory: a bounce buffer, or pinned pieces of the caller's. */

static bool stock(struct sl_chunks *chunks, struct sl_bounce_pool *pool)
{
	if (sl_likely(pool->memory.base))
		return true;
	chunks->source.domain = sl_domain_with(chunks->link->attr.domains, SL_CAP_RDMA);
	if (sl_memory_alloc(chunks->source, (size_t)pool->count * pool->size, SL_ACCESS_LOCAL_WRITE,
	                    &pool->memory))
		return false;
	for (size_t i = 0; i < pool->count; i++)
		pool->free[pool->free_count++] = pool->memory.base + i * pool->size;
	return true;
}

/* Takes up to `wanted` bytes. */
static int bounce(struct sl_chunks *chunks, struct sl_bounce_pool *pool, const struct sl_path *path,
                  struct chunk *chunk, size_t wanted)
{
	uint32_t length = (uint32_t)SL_MIN(wanted, pool->size);

	if (!stock(chunks, pool))
		return -ENOMEM;
	if (!pool->free_count)
		return -EAGAIN;
	chunk->pool = pool;
	chunk->bounce = pool->free[--pool->free_count];
	chunk->post.length = length;
	chunk->post.work.sge_count = 1;
	chunk->post.work.sge[0] = (struct sl_sge){ (uintptr_t)chunk->bounce, length,
		                                   pool->memory.keys->lkey[path->port] };
	if (chunk->post.work.opcode != SL_WORK_WRITE)
		return 0;
	sl_buffer_read(&chunk->request->buffer, chunk->offset, chunk->bounce, length);
	if (length <= path->lane->rail->max_inline)
		chunk->post.work.flags = SL_WORK_INLINE;
	return 0;
}

static unsigned access_for(enum sl_opcode opcode)
{
	return opcode == SL_WORK_READ ? SL_ACCESS_LOCAL_WRITE : 0;
}

/* A buffer that would fault is left for its registration to refuse, since a copy would crash. */
static bool is_worth_bouncing(struct sl_chunks *chunks, const struct sl_buffer *buffer,
                              enum sl_opcode opcode)
{
	const struct sl_system *system = chunks->link->env->system;
	struct iovec whole = { buffer->bytes, buffer->length };

	return !buffer->pieces && whole.iov_len < SL_WORTH_REGISTERING &&
	       !sl_regcache_would_keep(chunks->cache, whole.iov_base) &&
	       !sl_regcache_in_region(chunks->cache, whole, access_for(opcode)) &&
	       system->can_copy(system, whole.iov_base, whole.iov_len, opcode == SL_WORK_READ) &&
	       stock(chunks, &chunks->large);
}

static bool is_bounced(struct sl_chunks *chunks, struct sl_request *request, enum sl_opcode opcode)
{
	if (request->transfer.staging == UNDECIDED)
		request->transfer.staging =
			is_worth_bouncing(chunks, &request->buffer, opcode) ? BOUNCED : IN_PLACE;
	return request->transfer.staging == BOUNCED;
}

static void let_go_of_pin(struct sl_chunks *chunks, struct sl_request *request)
{
	if (request->transfer.pin)
		sl_regcache_release(chunks->cache, request->transfer.pin);
	request->transfer.pin = NULL;
}

/* The same buffer is always cut the same way, so that its next transfer hits the cache. That may
 * shorten `run`, which starts at `offset`. What the cache does not keep, the transfer does. */
static int pin(struct sl_chunks *chunks, struct chunk *chunk, uint64_t offset, struct iovec *run)
{
	struct sl_request *request = chunk->request;
	uint64_t span = CHUNKS_PER_PIN * chunks->link->env->config.rndv_chunk;
	struct sl_pin **taken = &chunk->pins[chunk->pin_count];
	struct iovec whole = *run;
	int status;

	if (!request->buffer.pieces) {
		uint64_t start = offset / span * span;

		whole.iov_base = request->buffer.bytes + start;
		whole.iov_len = SL_MIN(span, request->transfer.end - start);
		run->iov_len = SL_MIN(run->iov_len, start + whole.iov_len - offset);
	}
	*taken = request->transfer.pin;
	if (*taken && sl_regcache_share(chunks->cache, *taken, *run))
		return 0;
	let_go_of_pin(chunks, request);
	status = sl_regcache_pin_part(chunks->cache, *run, whole,
	                              access_for(chunk->post.work.opcode), &chunks->link->stats,
	                              taken);
	if (!status && run->iov_len < whole.iov_len &&
	    sl_regcache_share(chunks->cache, *taken, *run))
		request->transfer.pin = *taken;
	return status;
}

/* Describes up to `length` bytes of the buffer in the chunk's work request. */
static int gather(struct sl_chunks *chunks, const struct sl_path *path, struct chunk *chunk,
                  size_t length)
{
	struct sl_post *post = &chunk->post;
	unsigned entries = SL_MIN(path->lane->rail->max_sge, SL_MAX_SGE);

	while (post->length < length && post->work.sge_count < entries) {
		uint64_t offset = chunk->offset + post->length;
		struct iovec run = sl_buffer_run(&chunk->request->buffer, offset);
		struct sl_sge *entry = &post->work.sge[post->work.sge_count++];

		run.iov_len = SL_MIN(run.iov_len, length - post->length);
		if (sl_peer_can(path->peer, SL_CAP_RDMA)) {
			int status = pin(chunks, chunk, offset, &run);

			if (status)
				return status == -EFAULT ? status : -ENOMEM;
			entry->lkey =
				sl_pin_keys(chunk->pins[chunk->pin_count++])->lkey[path->port];
		}
		entry->address = (uintptr_t)run.iov_base;
		entry->length = (uint32_t)run.iov_len;
		post->length += entry->length;
	}
	return 0;
}

static void release_memory(struct sl_chunks *chunks, struct chunk *chunk)
{
	while (chunk->pin_count)
		sl_regcache_release(chunks->cache, chunk->pins[--chunk->pin_count]);
	if (chunk->bounce)
		chunk->pool->free[chunk->pool->free_count++] = chunk->bounce;
	chunk->bounce = NULL;
}

/* A GPU's buffer. */

static int launch(struct sl_chunks *chunks, const struct sl_path *path, struct chunk *chunk)
{
	struct sl_request *request = chunk->request;
	struct sl_post *post = &chunk->post;
	int status;

	post->length = (uint32_t)SL_MIN(request->transfer.end - request->offset, GPU_CHUNK);
	status = sl_gpu_buffer_launch(sl_request_gpu(request), post->work.opcode == SL_WORK_WRITE,
	                              request->offset, post->work.remote_address, post->length,
	                              &chunk->flight);
	if (status)
		return status;
	sl_list_unlink(&post->node);
	request->transfer.flying++;
	request->offset += post->length;
	chunks->link->bytes_sent[path->rail] += post->length;
	chunks->link->busy = true;
	return 0;
}

/* A sender that has closed or died meanwhile may have used its buffer for something else. */
static int check_sender(const struct sl_peer *peer)
{
	if (peer->status || !sl_peer_first_path(peer))
		return -EPIPE;
	return sl_peer_lane(peer)->rail->ops->check_peer(sl_peer_lane(peer));
}

void sl_chunks_follow_gpu(struct sl_chunks *chunks, bool all)
{
	struct sl_link *link = chunks->link;
	const struct sl_peer *alive = NULL;
	struct sl_list landed, *node;

	if (!chunks->gpu->flights)
		return;
	sl_list_init(&landed);
	sl_gpu_poll(chunks->gpu, all, &landed);
	while ((node = sl_list_pop(&landed))) {
		struct chunk *chunk = SL_OWNER(node, struct chunk, flight.node);
		const struct sl_peer *peer = link->table.peers[chunk->request->done.peer];

		chunk->post.status = chunk->flight.status;
		if (!chunk->post.status && chunk->post.work.opcode == SL_WORK_READ &&
		    peer != alive && !(chunk->post.status = check_sender(peer)))
			alive = peer;
		sl_list_append(&link->finished, &chunk->post.node);
	}
	link->busy = true;
	link->events++;
}

/* Whether the adapter moves these bytes of the buffer where they lie. */
static bool is_in_reach(struct sl_request *request, enum sl_opcode opcode)
{
	return (request->state != SL_REQUEST_ONE_SIDED || request->buffer.length > BOUNCE_SIZE) &&
	       sl_gpu_buffer_register(sl_request_gpu(request), access_for(opcode));
}

static uint32_t near_ports(const struct sl_chunks *chunks, struct sl_gpu_site *site)
{
	const struct sl_link *link = chunks->link;
	const char *devices[SL_MAX_PORTS];
	char bus_id[32] = "";

	if (site->ports_ranked == link->port_count)
		return site->near_ports;
	site->ports_ranked = link->port_count;
	for (unsigned port = 0; port < link->port_count; port++)
		devices[port] = link->devices[port];
	site->near_ports = chunks->gpu->driver->bus_id(bus_id, sizeof(bus_id), site->place.device)
	                           ? UINT32_MAX
	                           : sl_topology_nearest(bus_id, devices, link->port_count);
	return site->near_ports;
}

/* Another adapter would take the bytes across the machine, so a near one is worth waiting for. */
static int move_nearer(const struct sl_chunks *chunks, const struct sl_request *request,
                       struct sl_path **path)
{
	enum sl_role role =
		request->state == SL_REQUEST_ONE_SIDED ? SL_FOR_TRANSFERS : SL_FOR_MESSAGES;
	struct sl_path *near =
		sl_path_on_ports(*path, role, near_ports(chunks, sl_request_gpu(request)->site));

	if (near != *path && (near->waiting_count ||
	                      near->load >= NEAR_CHUNKS * chunks->link->env->config.rndv_chunk))
		return -EAGAIN;
	*path = near;
	return 0;
}

static int point_at_gpu(const struct sl_path *path, struct chunk *chunk, size_t length)
{
	const struct sl_gpu_buffer *buffer = sl_request_gpu(chunk->request);
	uint32_t lkey = buffer->share->registration.keys->lkey[path->port];

	chunk->post.length = (uint32_t)length;
	chunk->post.work.sge_count = 1;
	chunk->post.work.sge[0] = (struct sl_sge){ (uintptr_t)buffer->pieces.bytes + chunk->offset,
		                                   chunk->post.length, lkey };
	return lkey ? 0 : -ESTALE;
}

/* Posting. */

static int post(struct sl_chunks *chunks, struct sl_path *path, struct chunk *chunk)
{
	struct sl_request *request = chunk->request;

	if (sl_peer_can(path->peer, SL_CAP_COPY)) {
		int status = path->lane->rail->ops->copy(path->lane, &chunk->post.work);

		if (status)
			return status;
		chunks->link->bytes_sent[path->rail] += chunk->post.length;
	} else {
		request->transfer.flying++;
		sl_list_unlink(&chunk->post.node);
		sl_link_transfer(chunks->link, path, &chunk->post);
	}
	request->offset += chunk->post.length;
	return 0;
}

/* Over several rails, a transfer is cut finely enough for each to have a share. */
static size_t chunk_length(const struct sl_chunks *chunks, const struct sl_peer *peer,
                           const struct sl_request *request)
{
	uint64_t length = chunks->link->env->config.rndv_chunk, end = request->transfer.end;

	if (sl_peer_can(peer, SL_CAP_COPY | SL_CAP_STREAM))
		length *= SL_CHUNKS_PER_CALL;
	else if (peer->pairs > 1)
		length = SL_MIN(length, SL_MAX(end / ((uint64_t)2 * peer->pairs), SMALLEST_STRIPE));
	return SL_MIN(length, end - request->offset);
}

/* Gives the chunk the request's next bytes. */
SL_INLINE int aim(struct sl_chunks *chunks, struct sl_peer *peer, struct sl_request *request,
                  struct sl_path *path, uint64_t address, const uint32_t *rkeys,
                  struct chunk **aimed)
{
	bool stream = sl_peer_can(peer, SL_CAP_STREAM);
	struct chunk *chunk;

	/* The keys are from before that port came up, or a GPU's range was refused at a resume. */
	if (sl_peer_can(peer, SL_CAP_RDMA) && !rkeys[path->peer_port])
		return -ESTALE;
	chunk = *aimed = next_chunk(chunks, request);
	if (!chunk)
		return -ENOMEM;
	chunk->post.work.remote_address = (stream ? 0 : address) + request->offset;
	chunk->post.work.rkey = stream ? request->rndv.remote_id : rkeys[path->peer_port];
	return 0;
}

static SL_NOINLINE int post_gpu(struct sl_chunks *chunks, struct sl_peer *peer,
                                struct sl_request *request, enum sl_opcode opcode, uint64_t address,
                                const uint32_t *rkeys)
{
	struct sl_gpu_buffer *buffer = sl_request_gpu(request);
	bool one_sided = request->state == SL_REQUEST_ONE_SIDED;
	bool rdma = sl_peer_can(peer, SL_CAP_RDMA), direct = rdma && is_in_reach(request, opcode);
	size_t length = chunk_length(chunks, peer, request);
	struct sl_path *path;
	struct chunk *chunk;
	int status;

	if (rdma ? !direct && !one_sided : !sl_gpu_buffer_has(buffer, SL_GPU_MAPPING))
		return -ENOTCONN;
	status = sl_connection_transfer_path(chunks->link, peer, one_sided, length,
	                                     request->transfer.end - request->offset, &path);
	if (!status && direct)
		status = move_nearer(chunks, request, &path);
	if (status || (status = aim(chunks, peer, request, path, address, rkeys, &chunk)))
		return status;
	chunk->post.work.opcode = (uint8_t)opcode;
	if (!rdma)
		return launch(chunks, path, chunk);
	length = SL_MIN(length, path->lane->rail->max_transfer);
	status = direct ? point_at_gpu(path, chunk, length)
	                : bounce(chunks, length <= BOUNCE_SIZE ? &chunks->small : &chunks->large,
	                         path, chunk, length);
	if (!status && !(status = buffer->status))
		return post(chunks, path, chunk);
	release_memory(chunks, chunk);
	return status;
}

int sl_transfer_post(struct sl_chunks *chunks, struct sl_peer *peer, struct sl_request *request,
                     enum sl_opcode opcode, uint64_t address, const uint32_t *rkeys)
{
	bool one_sided = request->state == SL_REQUEST_ONE_SIDED;
	size_t length = chunk_length(chunks, peer, request);
	struct sl_path *path;
	struct chunk *chunk;
	int status;

	if (sl_request_gpu(request))
		return post_gpu(chunks, peer, request, opcode, address, rkeys);
	status = sl_connection_transfer_path(chunks->link, peer, one_sided, length,
	                                     request->transfer.end - request->offset, &path);
	if (status || (status = aim(chunks, peer, request, path, address, rkeys, &chunk)))
		return status;
	chunk->post.work.opcode = (uint8_t)opcode;
	/* A rendezvous never bounces: a copy would crash on a page that is not mapped. */
	if (one_sided && sl_peer_can(peer, SL_CAP_RDMA) &&
	    sl_buffer_run(&request->buffer, request->offset).iov_len <= BOUNCE_SIZE)
		status = bounce(chunks, &chunks->small, path, chunk, length);
	else if (one_sided && sl_peer_can(peer, SL_CAP_RDMA) && is_bounced(chunks, request, opcode))
		status = bounce(chunks, &chunks->large, path, chunk,
		                SL_MIN(length, path->lane->rail->max_transfer));
	else
		status =
			gather(chunks, path, chunk, SL_MIN(length, path->lane->rail->max_transfer));
	if (!status)
		return post(chunks, path, chunk);
	release_memory(chunks, chunk);
	return status;
}

int sl_transfer_post_atomic(struct sl_chunks *chunks, struct sl_peer *peer,
                            struct sl_request *request, bool first_port, const uint32_t *rkeys)
{
	const struct sl_access *access = &request->rma.access;
	bool swaps = access->op == SLUICE_OP_COMPARE_SWAP;
	struct chunk *chunk = next_chunk(chunks, request);
	struct sl_work *work;
	struct sl_path *path;
	int status =
		chunk ? sl_connection_atomic_path(chunks->link, peer, first_port, &path) : -ENOMEM;

	if (status)
		return status;
	work = &chunk->post.work;
	*work = (struct sl_work){ .opcode = swaps ? SL_WORK_COMPARE_SWAP : SL_WORK_FETCH_ADD,
		                  .rkey = rkeys[path->peer_port],
		                  .remote_address = access->address };
	if (access->op != SLUICE_OP_LOAD)
		memcpy(swaps ? &work->swap : &work->compare_add, access->operand, sizeof(uint64_t));
	if (swaps)
		memcpy(&work->compare_add, access->compare, sizeof(uint64_t));
	status = bounce(chunks, &chunks->small, path, chunk, sizeof(uint64_t));
	return status ? status : post(chunks, path, chunk);
}

/* Taking back, and posting again what failed. */

struct sl_request *sl_chunk_take_back(struct sl_chunks *chunks, struct sl_post *post)
{
	struct chunk *chunk = chunk_of(&post->node);
	struct sl_request *request = chunk->request;
	bool read = post->work.opcode == SL_WORK_READ;

	if (!post->status && chunk->bounce && read)
		sl_buffer_write(&request->buffer, chunk->offset, chunk->bounce, post->length);
	else if (!post->status && chunk->bounce && request->rma.access.result)
		memcpy(request->rma.access.result, chunk->bounce, sizeof(uint64_t));
	release_memory(chunks, chunk);
	chunk->in_doubt = post->status == -ECANCELED && !read;
	sl_list_append(post->status ? &request->transfer.failed : &chunks->spare, &post->node);
	request->transfer.flying--;
	return request;
}

static void discard(struct sl_chunks *chunks, struct chunk *failed)
{
	sl_list_unlink(&failed->post.node);
	sl_list_append(&chunks->spare, &failed->post.node);
}

bool sl_transfer_next_range(struct sl_chunks *chunks, struct sl_request *request)
{
	struct chunk *failed;

	if (request->offset < request->transfer.end)
		return true;
	if (sl_list_empty(&request->transfer.failed))
		return false;
	failed = chunk_of(request->transfer.failed.next);
	request->offset = failed->offset;
	request->transfer.end = failed->offset + failed->post.length;
	discard(chunks, failed);
	return true;
}

bool sl_transfer_is_mapped(const struct sl_chunks *chunks, const struct sl_request *request,
                           uint64_t from, uint64_t until)
{
	const struct sl_system *system = chunks->link->env->system;

	while (from < until && !sl_request_gpu(request)) {
		struct iovec run = sl_buffer_run(&request->buffer, from);

		if (!system->is_mapped(system, run.iov_base, SL_MIN(run.iov_len, until - from)))
			return false;
		from += run.iov_len;
	}
	return true;
}

uint64_t sl_transfer_stop(struct sl_chunks *chunks, struct sl_request *request)
{
	uint64_t first = UINT64_MAX;

	let_go_of_pin(chunks, request);
	for (; sl_transfer_next_range(chunks, request); request->offset = request->transfer.end)
		first = SL_MIN(first, request->offset);
	return first;
}

/* Where the target cannot tell what has landed, a write is done again, and an atomic is not. */
int sl_transfer_trim_landed(struct sl_chunks *chunks, const struct sl_peer *peer,
                            struct sl_request *request)
{
	sl_list_each_safe (node, &request->transfer.failed) {
		struct chunk *chunk = chunk_of(node);
		int64_t landed = chunk->in_doubt ? sl_doubt_landed(peer, &chunk->one_sided) : 0;

		chunk->in_doubt = false;
		if (chunk->post.work.opcode > SL_WORK_READ &&
		    (landed < 0 || (landed && request->rma.access.result)))
			return -ECOMM;
		if (landed <= 0)
			continue;
		chunk->offset += (uint64_t)landed;
		chunk->post.length -= (uint32_t)landed;
		if (!chunk->post.length)
			discard(chunks, chunk);
	}
	return 0;
}

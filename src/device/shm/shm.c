#include "device/shm/shm.h"

#include <errno.h>
#include <string.h>

#define MAILBOXES_AT sl_align_up(sizeof(struct sl_shm_header), SL_PAGE)
/* A mailbox's entry has 48 bits for an offset. */
#define SEGMENT_MAX (UINT64_C(1) << 48)

_Static_assert(SL_SHM_MAILBOX_MAX < 1 << 15, "a count that is one lap old differs from a new one");
_Static_assert(SL_SHM_MAX_LANES * sizeof(struct sl_shm_mailbox) < UINT32_MAX / 2,
               "a lane's address has 32 bits for the offset of its mailbox");

/* A mailbox has room for as many packets as its owner grants credits, and a power of two. */
static uint32_t mailbox_packets(const struct sl_env *env)
{
	uint32_t packets = 2;

	while (packets < env->config.credits)
		packets *= 2;
	return packets;
}

static size_t mailbox_size(uint32_t packets)
{
	return offsetof(struct sl_shm_mailbox, cells) + packets * sizeof(struct sl_shm_cell);
}

static struct sl_shared_words shared_words(struct sl_lane *lane)
{
	const struct sl_shm_lane *end = sl_shm_lane(lane);

	return (struct sl_shared_words){ &end->segment->wake_word, &end->inbox->ack,
		                         &end->outbox->ack };
}

static int alloc(struct sl_memory_source source, size_t length, unsigned access,
                 struct sl_memory *memory)
{
	struct sl_shm_rail *shm = sl_shm_rail(source.rail);
	int status;

	(void)access;
	length = sl_align_up(length, SL_PAGE);
	if (length > shm->segment_size - shm->allocated)
		return -ENOMEM;
	status = shm->calls->allocate_pages(shm->files.segment, shm->allocated, length);
	if (status)
		return status;
	memory->remote = shm->allocated;
	memory->base = (uint8_t *)shm->segment + shm->allocated;
	shm->allocated += length;
	return 0;
}

static void report_refusal(struct sl_domain *domain, size_t length, int error)
{
	sl_error(sl_shm_domain(domain)->env,
	         "no room for %zu bytes of shared-memory buffers: %s; give the job more memory",
	         length, strerror(-error));
}

/* Numbers are reused in turn. A peer that was given up while it was stopped may write on when it
 * continues, so its mailbox is skipped until it has closed its lane. */
static int find_mailbox(struct sl_shm_rail *shm, size_t size, struct sl_shm_lane *lane)
{
	for (unsigned tried = 0; tried < SL_SHM_MAX_LANES; tried++) {
		size_t offset = MAILBOXES_AT + shm->next_number * size;
		int status;

		lane->number = shm->next_number;
		shm->next_number = (shm->next_number + 1) % SL_SHM_MAX_LANES;
		if (shm->lanes[lane->number])
			continue;
		status = shm->calls->allocate_pages(shm->files.segment, offset, size);
		lane->inbox = (void *)((uint8_t *)shm->segment + offset);
		if (status || !atomic_load(&lane->inbox->has_writer))
			return status;
	}
	return -EMFILE;
}

static int open_lane(struct sl_rail *rail, const struct sl_lane_attr *attr, struct sl_lane **opened,
                     struct sl_lane_address *local)
{
	struct sl_shm_rail *shm = sl_shm_rail(rail);
	uint32_t packets = mailbox_packets(shm->env);
	struct sl_shm_lane *lane = sl_zalloc(shm->env, sizeof(*lane));
	int status = lane ? find_mailbox(shm, mailbox_size(packets), lane) : -ENOMEM;

	if (status) {
		sl_free(shm->env, lane);
		return status;
	}
	lane->lane = (struct sl_lane){ .rail = rail, .owner = attr->owner };
	lane->endpoint = attr->endpoint;
	lane->inbox_mask = (uint16_t)(packets - 1);
	lane->sent = lane->received = SL_SHM_FIRST_COUNT;
	lane->heap_fd = lane->pidfd = lane->connection = -1;
	memset(lane->inbox, 0, mailbox_size(packets));
	shm->lanes[lane->number] = lane;
	shm->lane_end = SL_MAX(shm->lane_end, lane->number + 1);
	*local = (struct sl_lane_address){ .number = lane->number,
		                           .start = (uint32_t)((uint8_t *)lane->inbox -
		                                               (uint8_t *)shm->segment),
		                           .mtu = (uint8_t)__builtin_ctz(packets) };
	*opened = &lane->lane;
	return 0;
}

static void ring_doorbell(struct sl_shm_header *segment, _Atomic uint8_t *doorbell)
{
	atomic_store_explicit(doorbell, 1, memory_order_release);
	atomic_store_explicit(&segment->any_doorbell, 1, memory_order_release);
}

static int connect_lane(struct sl_lane *lane, const struct sl_route *to,
                        const struct sl_lane_address *remote)
{
	struct sl_shm_lane *end = sl_shm_lane(lane);
	struct sl_shm_rail *shm = sl_shm_rail(lane->rail);
	struct sl_shm_files *files = &shm->accepted.files;
	void *segment;
	size_t size;
	int status;

	(void)to;
	if (files->heap < 0)
		return -EMFILE;
	if (shm->calls->file_size(files->segment, &size) || size < MAILBOXES_AT ||
	    remote->number >= SL_SHM_MAX_LANES || remote->mtu > __builtin_ctz(SL_SHM_MAILBOX_MAX) ||
	    remote->start % SL_CACHE_LINE || remote->start + mailbox_size(1U << remote->mtu) > size)
		return -EPROTO;
	status = shm->calls->map(files->segment, 0, size, true, &segment);
	if (status)
		return status;
	end->segment = segment;
	end->segment_size = size;
	end->outbox = (void *)((uint8_t *)segment + remote->start);
	end->outbox_mask = (uint16_t)((1U << remote->mtu) - 1);
	end->doorbell = &end->segment->doorbells[remote->number];
	end->heap_fd = files->heap;
	files->heap = -1;
	sl_shm_drop_accepted(shm);
	sl_shm_close(shm, &end->connection);
	/* The peer may have written while we could not read its segment. */
	ring_doorbell(shm->segment, &shm->segment->doorbells[end->number]);
	return 0;
}

static void close_lane(struct sl_lane *lane)
{
	struct sl_shm_lane *end = sl_shm_lane(lane);
	struct sl_shm_rail *shm = sl_shm_rail(lane->rail);

	if (shm->draining == end)
		shm->draining = NULL;
	shm->lanes[end->number] = NULL;
	if (end->has_files && sl_shm_process_ended(end))
		atomic_store(&end->inbox->has_writer, 0);
	if (end->segment) {
		atomic_store(&end->outbox->has_writer, 0);
		shm->calls->unmap(end->segment, end->segment_size);
	}
	sl_shm_close(shm, &end->heap_fd);
	sl_shm_close(shm, &end->pidfd);
	sl_shm_close(shm, &end->connection);
	sl_free(shm->env, end);
}

SL_LINK_INLINE uint8_t *sl_shm_reach(struct sl_lane *lane, uint64_t offset, size_t length)
{
	struct sl_shm_lane *end = sl_shm_lane(lane);

	if (offset % 8 || offset > end->segment_size || length > end->segment_size - offset)
		return NULL;
	return (uint8_t *)end->segment + offset;
}

SL_LINK_INLINE uint64_t sl_shm_regions_closed(struct sl_lane *lane)
{
	return atomic_load(&sl_shm_lane(lane)->segment->regions_closed);
}

SL_LINK_INLINE bool sl_shm_has_packets(struct sl_rail *rail)
{
	struct sl_shm_rail *shm = sl_shm_rail(rail);

	return atomic_load_explicit(&shm->segment->any_doorbell, memory_order_relaxed) |
	       shm->scanning;
}

uint8_t *sl_shm_cell(struct sl_lane *lane)
{
	struct sl_shm_lane *end = sl_shm_lane(lane);

	return end->outbox->cells[end->sent & end->outbox_mask].packet;
}

void sl_shm_send(struct sl_lane *lane, uint64_t offset)
{
	struct sl_shm_lane *end = sl_shm_lane(lane);
	_Atomic uint64_t *entry = &end->outbox->cells[end->sent & end->outbox_mask].entry;

	atomic_store_explicit(entry, offset << 16 | ++end->sent, memory_order_release);
	ring_doorbell(end->segment, end->doorbell);
}

void sl_shm_send_update(struct sl_lane *lane, uint64_t head)
{
	struct sl_shm_lane *end = sl_shm_lane(lane);

	atomic_store_explicit(&end->outbox->update, head, memory_order_release);
	ring_doorbell(end->segment, end->doorbell);
}

/* A scan takes at most one mailbox's worth from each lane, so a flood starves nobody. */
static bool read_mailbox(struct sl_shm_rail *shm, struct sl_shm_lane *lane,
                         struct sl_arrival *arrival)
{
	const struct sl_shm_cell *cell = &lane->inbox->cells[lane->received & lane->inbox_mask];
	uint64_t entry;
	int16_t lead;

	*arrival = (struct sl_arrival){ .lane = &lane->lane };
	if (!shm->drained++ && atomic_load_explicit(&lane->inbox->update, memory_order_relaxed) &&
	    (shm->update = atomic_exchange(&lane->inbox->update, 0))) {
		arrival->data = (const uint8_t *)&shm->update;
		arrival->length = sizeof(shm->update);
		return true;
	}
	entry = atomic_load_explicit(&cell->entry, memory_order_acquire);
	lead = (int16_t)(entry - lane->received - 1);
	if (!entry || lead == -(lane->inbox_mask + 1) || shm->drained > lane->inbox_mask + 2U)
		return false;
	lane->received++;
	/* The count is out of sequence. An empty arrival makes the engine reject the peer. */
	if (lead)
		return true;
	if (entry >> 16 == SL_IN_CELL) {
		arrival->data = cell->packet;
		arrival->length = sizeof(cell->packet);
		return true;
	}
	arrival->data = sl_shm_reach(&lane->lane, entry >> 16, sizeof(uint64_t));
	if (arrival->data)
		arrival->length = SL_MIN(lane->segment_size - (entry >> 16), UINT32_MAX);
	return true;
}

/* A doorbell is cleared before its mailbox is read, and any_doorbell before the doorbells are; so a
 * write that this scan misses leaves both set for the next one. */
bool sl_shm_next_packet(struct sl_rail *rail, struct sl_arrival *arrival)
{
	struct sl_shm_rail *shm = sl_shm_rail(rail);

	if (!shm->scanning) {
		atomic_exchange(&shm->segment->any_doorbell, 0);
		shm->scanning = true;
		shm->scan_at = 0;
	}
	while (!shm->draining || !read_mailbox(shm, shm->draining, arrival)) {
		_Atomic uint8_t *doorbells = shm->segment->doorbells;
		struct sl_shm_lane *lane;

		shm->draining = NULL;
		shm->drained = 0;
		while (shm->scan_at < shm->lane_end &&
		       !atomic_load_explicit(&doorbells[shm->scan_at], memory_order_relaxed))
			shm->scan_at++;
		if (shm->scan_at == shm->lane_end) {
			shm->scanning = false;
			return false;
		}
		atomic_exchange(&doorbells[shm->scan_at], 0);
		lane = shm->lanes[shm->scan_at++];
		if (lane && lane->segment)
			shm->draining = lane;
	}
	return true;
}

static void close_rail(struct sl_rail *rail)
{
	struct sl_shm_rail *shm = sl_shm_rail(rail);

	if (shm->segment) {
		atomic_store(&shm->segment->closed, 1);
		shm->calls->unmap(shm->segment, shm->segment_size);
	}
	if (shm->cookie)
		shm->calls->unmap(shm->cookie, sizeof(*shm->cookie));
	sl_shm_close(shm, &shm->files.segment);
	sl_shm_close_sockets(shm);
	sl_free(shm->env, shm);
}

static int open_segment(struct sl_shm_rail *shm, uint64_t endpoint, size_t capacity)
{
	size_t mailboxes = SL_SHM_MAX_LANES * mailbox_size(mailbox_packets(shm->env));
	void *segment, *cookie;
	int status;

	shm->allocated = sl_align_up(MAILBOXES_AT + mailboxes, SL_PAGE);
	if (capacity > SEGMENT_MAX - shm->allocated)
		return -EFBIG;
	shm->segment_size = shm->allocated + sl_align_up(capacity, SL_PAGE);
	shm->files.segment = shm->calls->create_file("sluice-segment");
	if (shm->files.segment < 0)
		return shm->files.segment;
	status = shm->calls->resize_file(shm->files.segment, shm->segment_size);
	if (!status)
		status = shm->calls->allocate_pages(shm->files.segment, 0, MAILBOXES_AT);
	if (!status)
		status = shm->calls->map(shm->files.segment, 0, shm->segment_size, true, &segment);
	if (status)
		return status;
	shm->segment = segment;
	shm->rail.regions_closed = &shm->segment->regions_closed;
	status = shm->calls->map_cookie(sl_random(shm->env), &cookie);
	if (status)
		return status;
	shm->cookie = cookie;
	shm->segment->endpoint = *shm->cookie = endpoint;
	shm->segment->cookie = (uintptr_t)cookie;
	sl_shm_publish_cpu(shm);
	return 0;
}

static int open_rail(struct sl_domain *domain, unsigned port, const struct sl_rail_attr *attr,
                     struct sl_rail **rail)
{
	const struct sl_env *env = sl_shm_domain(domain)->env;
	struct sl_shm_rail *shm = sl_zalloc(env, sizeof(*shm));
	int status = -ENOMEM;

	if (shm) {
		shm->rail = (struct sl_rail){ .ops = &sl_shm_device,
			                      .id = SL_DEVICE_shm,
			                      .max_sge = SL_MAX_SGE,
			                      .port = port,
			                      .max_transfer = 1024 * SL_MIB,
			                      .up = true,
			                      .device = "shm",
			                      .label = "shared memory" };
		shm->env = env;
		shm->calls = sl_shm_calls(env);
		shm->files = (struct sl_shm_files){ .segment = -1,
			                            .heap = sl_shm_domain(domain)->heap_fd };
		status = sl_shm_open_sockets(shm, attr->endpoint);
		if (!status)
			status = open_segment(shm, attr->endpoint, attr->memory);
		if (!status) {
			*rail = &shm->rail;
			return 0;
		}
		close_rail(&shm->rail);
	}
	sl_error(env,
	         "cannot set up %zu MiB of shared memory: %s; check the job's memory, 'ulimit -n', "
	         "'ulimit -f' and 'ulimit -v', or lower SLUICE_VBUF_MAX",
	         (size_t)(attr->memory / SL_MIB), strerror(-status));
	return status;
}

const struct sl_device sl_shm_device = {
	.name = "shm",
	.caps = SL_CAP_MAPPED | SL_CAP_COPY,
	.vbuf_size = 16 * SL_KIB + 2 * (size_t)SL_CACHE_LINE,
	.vbuf_max = 1024,
	.ring_slot_size = 2 * SL_CACHE_LINE,
	.open_domain = sl_shm_open_domain,
	.close_domain = sl_shm_close_domain,
	.open_rail = open_rail,
	.alloc = alloc,
	.report_refusal = report_refusal,
	.send_datagram = sl_shm_send_datagram,
	.receive_datagram = sl_shm_receive_datagram,
	.open_lane = open_lane,
	.connect_lane = connect_lane,
	.close_lane = close_lane,
	.arm = sl_shm_arm,
	.disarm = sl_shm_disarm,
	.oversubscribed = sl_shm_oversubscribed,
	.close = close_rail,
	.can_copy = sl_shm_can_copy,
	.copy = sl_shm_copy,
	.check_peer = sl_shm_check_peer,
	.shared_words = shared_words,
	.heap_alloc = sl_shm_heap_alloc,
	.heap_free = sl_shm_heap_free,
	.heap_map = sl_shm_heap_map,
	.heap_unmap = sl_shm_heap_unmap,
};

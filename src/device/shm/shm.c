#include "device/shm/shm.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include "device/shm/socket.h"

#define MAILBOXES_AT sl_align_up(sizeof(struct sl_shm_header), SL_PAGE)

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
	return sl_align_up((1 + packets) * sizeof(uint64_t), (size_t)2 * SL_CACHE_LINE);
}

int sl_shm_create_file(const char *name)
{
	int fd = memfd_create(name, MFD_CLOEXEC | MFD_ALLOW_SEALING), error;

	if (fd < 0)
		return -errno;
	if (!fchmod(fd, S_IRUSR | S_IWUSR) && !fcntl(fd, F_ADD_SEALS, F_SEAL_SHRINK))
		return fd;
	error = errno;
	close(fd);
	return -error;
}

int sl_shm_resize_file(int fd, size_t size)
{
	struct rlimit limit;

	if (!getrlimit(RLIMIT_FSIZE, &limit) && limit.rlim_cur < size)
		return -EFBIG;
	return ftruncate(fd, (off_t)size) ? -errno : 0;
}

static int reserve(const struct sl_shm_rail *shm, size_t offset, size_t length)
{
	int error;

	do
		error = posix_fallocate(shm->segment_fd, (off_t)offset, (off_t)length);
	while (error == EINTR);
	return -error;
}

int sl_shm_alloc(struct sl_rail *rail, size_t length, void **base, uint64_t *offset)
{
	struct sl_shm_rail *shm = sl_shm_rail(rail);
	int status;

	length = sl_align_up(length, SL_PAGE);
	if (length > shm->segment_size - shm->allocated)
		return -ENOMEM;
	status = reserve(shm, shm->allocated, length);
	if (status)
		return status;
	*offset = shm->allocated;
	*base = (uint8_t *)shm->segment + shm->allocated;
	shm->allocated += length;
	return 0;
}

static int open_lane(struct sl_rail *rail, const struct sl_lane_attr *attr, struct sl_lane **opened,
                     struct sl_lane_address *local)
{
	struct sl_shm_rail *shm = sl_shm_rail(rail);
	uint32_t packets = mailbox_packets(shm->env), number, tried = 0;
	size_t size = mailbox_size(packets), offset;
	struct sl_shm_lane *lane;
	int status;

	/* Numbers go round, so that a mailbox rests long before it has another writer. */
	do {
		if (tried++ == SL_SHM_MAX_LANES)
			return -EMFILE;
		number = shm->next_number++ % SL_SHM_MAX_LANES;
	} while (shm->lanes[number]);
	offset = MAILBOXES_AT + number * size;
	status = reserve(shm, offset, size);
	if (status)
		return status;
	lane = sl_zalloc(shm->env, sizeof(*lane));
	if (!lane)
		return -ENOMEM;
	lane->lane = (struct sl_lane){ .rail = rail, .owner = attr->owner };
	lane->inbox = (void *)((uint8_t *)shm->segment + offset);
	lane->inbox_mask = (uint16_t)(packets - 1);
	lane->number = number;
	lane->heap_fd = -1;
	memset(lane->inbox, 0, size);
	shm->lanes[number] = lane;
	shm->lane_end = SL_MAX(shm->lane_end, number + 1);
	*local = (struct sl_lane_address){ .number = number,
		                           .start = (uint32_t)offset,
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
	int fd = shm->introduced.segment_fd;
	struct stat file;
	void *segment;

	if (shm->introduced.heap_fd < 0)
		return -EMFILE;
	if (fstat(fd, &file) || !(fcntl(fd, F_GET_SEALS) & F_SEAL_SHRINK) ||
	    (size_t)file.st_size < MAILBOXES_AT || remote->number >= SL_SHM_MAX_LANES ||
	    remote->mtu > __builtin_ctz(SL_SHM_MAILBOX_MAX) || remote->start % SL_CACHE_LINE ||
	    remote->start + mailbox_size(1U << remote->mtu) > (size_t)file.st_size)
		return -EPROTO;
	segment = mmap(NULL, (size_t)file.st_size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
	if (segment == MAP_FAILED)
		return -errno;
	end->segment = segment;
	end->segment_size = (size_t)file.st_size;
	end->outbox = (void *)((uint8_t *)segment + remote->start);
	end->outbox_mask = (uint16_t)((1U << remote->mtu) - 1);
	end->doorbell = &end->segment->doorbells[remote->number];
	end->endpoint = to->endpoint;
	end->pid = shm->introduced.pid;
	end->heap_fd = shm->introduced.heap_fd;
	shm->introduced.heap_fd = -1;
	/* The peer may have written while we could not read its segment. */
	ring_doorbell(shm->segment, &shm->segment->doorbells[end->number]);
	return 0;
}

static void close_lane(struct sl_lane *lane)
{
	struct sl_shm_lane *end = sl_shm_lane(lane);
	struct sl_shm_rail *shm = sl_shm_rail(lane->rail);

	if (shm->visiting == end)
		shm->visiting = NULL;
	shm->lanes[end->number] = NULL;
	if (end->segment) {
		munmap(end->segment, end->segment_size);
		close(end->heap_fd);
	}
	sl_free(shm->env, end);
}

void sl_shm_send(struct sl_lane *lane, uint64_t offset)
{
	struct sl_shm_lane *end = sl_shm_lane(lane);
	_Atomic uint64_t *entry = &end->outbox->packets[end->sent & end->outbox_mask];

	atomic_store_explicit(entry, offset << 16 | ++end->sent, memory_order_release);
	ring_doorbell(end->segment, end->doorbell);
}

void sl_shm_send_update(struct sl_lane *lane, uint64_t head)
{
	struct sl_shm_lane *end = sl_shm_lane(lane);

	atomic_store_explicit(&end->outbox->update, head, memory_order_release);
	ring_doorbell(end->segment, end->doorbell);
}

/* One visit yields no more than the mailbox can have held at its start, so a flood starves nobody.
 */
static bool read_mailbox(struct sl_shm_rail *shm, struct sl_shm_lane *lane,
                         struct sl_arrival *arrival)
{
	uint64_t entry;

	*arrival = (struct sl_arrival){ .lane = &lane->lane };
	if (!shm->visit_length++ &&
	    atomic_load_explicit(&lane->inbox->update, memory_order_relaxed)) {
		shm->update = atomic_exchange(&lane->inbox->update, 0);
		arrival->data = (const uint8_t *)&shm->update;
		arrival->length = sizeof(shm->update);
		return true;
	}
	entry = atomic_load_explicit(&lane->inbox->packets[lane->received & lane->inbox_mask],
	                             memory_order_acquire);
	if (!entry || (uint16_t)entry != (uint16_t)(lane->received + 1) ||
	    shm->visit_length > lane->inbox_mask + 2U)
		return false;
	lane->received++;
	arrival->data = sl_shm_reach(&lane->lane, entry >> 16, sizeof(uint64_t));
	if (arrival->data)
		arrival->length = SL_MIN(lane->segment_size - (entry >> 16), UINT32_MAX);
	return true;
}

/* A doorbell is cleared before its mailbox is read, and any_doorbell before the doorbells are; so a
 * write that this scan misses leaves both set for the next one. */
bool sl_shm_next_arrival(struct sl_rail *rail, struct sl_arrival *arrival)
{
	struct sl_shm_rail *shm = sl_shm_rail(rail);

	if (!shm->scanning) {
		atomic_exchange(&shm->segment->any_doorbell, 0);
		shm->scanning = true;
		shm->scan_at = 0;
	}
	while (!shm->visiting || !read_mailbox(shm, shm->visiting, arrival)) {
		_Atomic uint8_t *doorbells = shm->segment->doorbells;
		struct sl_shm_lane *lane;

		shm->visiting = NULL;
		shm->visit_length = 0;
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
			shm->visiting = lane;
	}
	return true;
}

static int affinity(const struct sl_rail *rail, const struct sl_rail_address *remote)
{
	(void)rail;
	(void)remote;
	return 0;
}

static bool next_event(struct sl_rail *rail, struct sl_rail_event *event)
{
	(void)rail;
	(void)event;
	return false;
}

static void close_rail(struct sl_rail *rail)
{
	struct sl_shm_rail *shm = sl_shm_rail(rail);

	if (shm->segment) {
		atomic_store(&shm->segment->closed, 1);
		munmap(shm->segment, shm->segment_size);
	}
	if (shm->segment_fd >= 0)
		close(shm->segment_fd);
	sl_shm_close_sockets(shm);
	sl_free(shm->env, shm);
}

static int open_segment(struct sl_shm_rail *shm, uint64_t endpoint, size_t capacity)
{
	size_t mailboxes = SL_SHM_MAX_LANES * mailbox_size(mailbox_packets(shm->env));
	void *segment;
	int status;

	shm->segment_fd = sl_shm_create_file("sluice-segment");
	if (shm->segment_fd < 0)
		return shm->segment_fd;
	shm->allocated = sl_align_up(MAILBOXES_AT + mailboxes, SL_PAGE);
	shm->segment_size = shm->allocated + sl_align_up(capacity, SL_PAGE);
	status = sl_shm_resize_file(shm->segment_fd, shm->segment_size);
	if (!status)
		status = reserve(shm, 0, MAILBOXES_AT);
	if (status)
		return status;
	segment = mmap(NULL, shm->segment_size, PROT_READ | PROT_WRITE, MAP_SHARED, shm->segment_fd,
	               0);
	if (segment == MAP_FAILED)
		return -errno;
	shm->segment = segment;
	shm->segment->endpoint = endpoint;
	shm->segment->address = (uintptr_t)segment;
	return 0;
}

int sl_shm_open_rail(const struct sl_env *env, uint64_t endpoint, size_t capacity, int heap_fd,
                     struct sl_rail **rail)
{
	static const struct sl_rail_ops ops = {
		.send_datagram = sl_shm_send_datagram,
		.receive_datagram = sl_shm_receive_datagram,
		.affinity = affinity,
		.open_lane = open_lane,
		.connect_lane = connect_lane,
		.close_lane = close_lane,
		.next_event = next_event,
		.arm = sl_shm_arm,
		.close = close_rail,
	};
	struct sl_shm_rail *shm = sl_zalloc(env, sizeof(*shm));
	int status = -ENOMEM;

	if (shm) {
		shm->rail = (struct sl_rail){ .ops = &ops,
			                      .max_sge = SL_MAX_SGE,
			                      .port = SL_MAX_PORTS,
			                      .max_transfer = 1024 * SL_MIB,
			                      .up = true,
			                      .device = "shm",
			                      .label = "shared memory" };
		shm->env = env;
		shm->heap_fd = heap_fd;
		shm->segment_fd = -1;
		status = sl_shm_open_sockets(shm, endpoint);
		if (!status)
			status = open_segment(shm, endpoint, capacity);
		if (!status) {
			*rail = &shm->rail;
			return 0;
		}
		close_rail(&shm->rail);
	}
	sl_error(env,
	         "cannot set up %zu MiB of shared memory: %s; check the job's memory, 'ulimit -n', "
	         "'ulimit -f' and 'ulimit -v', or lower SLUICE_VBUF_MAX",
	         (size_t)(capacity / SL_MIB), strerror(-status));
	return status;
}

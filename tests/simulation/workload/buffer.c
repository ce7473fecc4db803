#include "workload/buffer.h"

#include <string.h>
#include <sys/mman.h>

#include "credit/credit.h"
#include "fabric/gpu.h"

#define ARENA_SIZE (256 * SL_MIB)
#define BLANK 0xee
#define GAP_MAX 16

static uint8_t *arena;
static size_t used;
static struct sim_buffer *buffers;

void sim_memory_reset(void)
{
	if (!arena)
		arena = mmap(NULL, ARENA_SIZE, PROT_READ | PROT_WRITE,
		             MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
	sim_require(arena != MAP_FAILED, "the simulator cannot map its arena");
	used = 0;
	buffers = NULL;
	sim_gpu_reset(arena);
}

static void *reserve(size_t size)
{
	void *memory = arena + used;

	used += sl_align_up(size, 8);
	sim_require(used <= ARENA_SIZE, "the run has used up the simulator's arena");
	return memory;
}

void *sim_memory(size_t size)
{
	return memset(reserve(size), 0, size);
}

bool sim_is_user_memory(uint64_t address)
{
	return (uintptr_t)sim_pointer(address) - (uintptr_t)arena < ARENA_SIZE;
}

static uint64_t flag_lookalike(uint64_t bits)
{
	uint16_t sequence = sl_counts_sequence(SL_COUNTS_START) + (bits >> 8) % 64;
	uint64_t head = sl_head_make(SL_COUNTS_START, sequence, 8 * ((bits >> 16) % 8));
	const uint64_t words[] = {
		SL_RING_TAIL, SL_RING_TAIL, SL_RING_TAIL, SL_RING_TAIL, head, head | SL_HEAD_LAP, 0,
		UINT64_MAX
	};

	return words[bits % SL_COUNT(words)];
}

uint8_t *sim_payload(size_t length, bool tricky)
{
	uint64_t *words = reserve(length), bits = sim_random();

	sim.tallies.flag_lookalike += tricky && length >= 8;
	for (size_t i = 0; i < (length + 7) / 8; i++) {
		bits = bits * 6364136223846793005 + 1;
		words[i] = tricky ? flag_lookalike(bits >> 32) : bits ^ bits >> 32;
	}
	return (uint8_t *)words;
}

struct sim_buffer *sim_buffer_new(size_t length, size_t pieces, const uint8_t *content)
{
	struct sim_buffer *buffer = reserve(sizeof(*buffer));
	size_t span_length = length + (pieces + 1) * GAP_MAX, left = length;
	struct iovec *iov = reserve(pieces * sizeof(*iov));
	uint8_t *span = memset(reserve(span_length), BLANK, span_length), *at = span;

	*buffer =
		(struct sim_buffer){ iov, pieces, length, span, span_length, true, buffers, NULL };
	buffers = buffer;
	sim.tallies.scattered += pieces > 1;
	for (size_t i = 0; i < pieces; i++) {
		size_t size = i + 1 == pieces ? left
		              : sim_one_in(2) ? sim_spread(left)
		                              : left / (pieces - i);

		at += sim_between(1, GAP_MAX);
		iov[i] = (struct iovec){ at, size };
		if (content)
			memcpy(at, content + length - left, size);
		at += size;
		left -= size;
	}
	return buffer;
}

uint32_t sim_buffer_lend(struct sim_buffer *buffer, bool may_be_gpu, struct iovec *iov)
{
	memcpy(iov, buffer->iov, buffer->count * sizeof(*iov));
	if (!may_be_gpu)
		return 0;
	if (sim_one_in(3))
		return sim_one_in(4) ? SLUICE_GPU : 0;
	buffer->on_gpu = sim_gpu_alloc(buffer->span, buffer->span_length,
	                               sim_one_in(5) ? SL_GPU_OPAQUE : SL_GPU_PLAIN);
	for (size_t i = 0; i < buffer->count; i++)
		iov[i].iov_base = buffer->on_gpu + ((uint8_t *)iov[i].iov_base - buffer->span);
	return SLUICE_GPU;
}

struct packer {
	struct sluice_packer calls;
	struct sim_buffer *buffer;
	size_t done;
};

static void copy_part(struct sluice_packer *calls, size_t offset, uint8_t *to, const uint8_t *from,
                      size_t length)
{
	struct packer *packer = (struct packer *)calls;

	sim_require(packer->buffer->lent && offset == packer->done && length &&
	                    length <= packer->buffer->length - offset,
	            "a packer was asked for %zu bytes at %zu, after %zu", length, offset,
	            packer->done);
	packer->done += length;
	for (const struct iovec *piece = packer->buffer->iov; length; piece++) {
		size_t skip = SL_MIN(offset, piece->iov_len),
		       size = SL_MIN(length, piece->iov_len - skip);
		uint8_t *bytes = (uint8_t *)piece->iov_base + skip;

		if (to)
			to = mempcpy(to, bytes, size);
		else
			memcpy(bytes, from, size);
		from = from ? from + size : NULL;
		offset -= skip;
		length -= size;
	}
}

static void pack(struct sluice_packer *packer, size_t offset, void *to, size_t length)
{
	copy_part(packer, offset, to, NULL, length);
}

static void unpack(struct sluice_packer *packer, size_t offset, const void *from, size_t length)
{
	copy_part(packer, offset, NULL, from, length);
}

struct sluice_packer *sim_buffer_packer(struct sim_buffer *buffer)
{
	struct packer *packer = reserve(sizeof(*packer));

	sim_tally(packed);
	*packer = (struct packer){ { pack, unpack }, buffer, 0 };
	return &packer->calls;
}

uint8_t *sim_buffer_take(struct sim_buffer *buffer, size_t offset, size_t length)
{
	uint8_t *copy = reserve(length), *to = copy;

	sim_require(offset <= buffer->length && length <= buffer->length - offset,
	            "a completion reports bytes outside its buffer");
	for (const struct iovec *piece = buffer->iov; length; piece++) {
		size_t skip = SL_MIN(offset, piece->iov_len),
		       size = SL_MIN(length, piece->iov_len - skip);

		memcpy(to, (uint8_t *)piece->iov_base + skip, size);
		memset((uint8_t *)piece->iov_base + skip, BLANK, size);
		offset -= skip;
		length -= size;
		to += size;
	}
	return copy;
}

void sim_buffer_wipe(struct sim_buffer *buffer)
{
	for (size_t i = 0; i < buffer->count; i++)
		memset(buffer->iov[i].iov_base, BLANK, buffer->iov[i].iov_len);
	buffer->lent = false;
	if (buffer->on_gpu)
		sim_gpu_free(buffer->on_gpu);
}

void sim_check_buffers(void)
{
	for (const struct sim_buffer *buffer = buffers; buffer; buffer = buffer->next)
		sim_require(buffer->lent || (buffer->span[0] == BLANK &&
		                             !memcmp(buffer->span, buffer->span + 1,
		                                     buffer->span_length - 1)),
		            "a buffer of %zu bytes was written outside its message, or after its "
		            "completion",
		            buffer->length);
}

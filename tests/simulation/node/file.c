/* Files in memory. Every process maps a file at the same address. */
#include <errno.h>
#include <string.h>
#include <sys/mman.h>

#include "node/objects.h"

#define ARENA_SIZE (8192 * SL_MIB)
/* A file cannot move, so it has room to grow this far. */
#define LEAST_ROOM SL_MIB

struct file {
	struct sim_resource resource;
	uint8_t *bytes;
	bool *taken; /* by the page; the others hold what an earlier run left */
	size_t size, room;
	const struct sim_process *heap_of; /* NULL for a segment */
};

static uint8_t *arena;
static size_t used;

void sim_files_reset(void)
{
	used = 0;
}

static void *reserve(size_t size, size_t alignment)
{
	if (!arena)
		arena = mmap(NULL, ARENA_SIZE, PROT_READ | PROT_WRITE,
		             MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
	used = sl_align_up(used, alignment) + size;
	sim_require(arena != MAP_FAILED && used <= ARENA_SIZE,
	            "the simulated node is out of memory");
	return arena + used - size;
}

void *sim_node_memory(size_t size)
{
	return memset(reserve(size, sizeof(void *)), 0, size);
}

bool sim_in_shared_file(uint64_t address)
{
	return arena && address - (uintptr_t)arena < used;
}

static bool refuses(void)
{
	bool refused = sim_refuses(sim.process, sim.process->refusal_odds);

	sim.tallies.shm_memory_refused += refused;
	return refused;
}

int sim_create_file(const char *name)
{
	struct file *file = sim_node_memory(sizeof(*file));

	file->heap_of = strstr(name, "heap") ? sim.process : NULL;
	file->resource.kind = SIM_FILE;
	return sim_node_open(&file->resource);
}

int sim_resize_file(int fd, size_t size)
{
	struct file *file = sim_node_resource(fd, SIM_FILE);

	if (!file->bytes) {
		file->room = sl_align_up(SL_MAX(size, LEAST_ROOM), SL_PAGE);
		file->bytes = reserve(file->room, SL_PAGE);
		file->taken = sim_node_memory(file->room / SL_PAGE);
	}
	sim_require(size >= file->size, "a file is shrunk");
	if (size > file->room)
		return -EFBIG;
	file->size = size;
	return 0;
}

int sim_file_size(int fd, size_t *size)
{
	*size = ((struct file *)sim_node_resource(fd, SIM_FILE))->size;
	return 0;
}

static struct file *file_with(int fd, uint64_t offset, size_t length)
{
	struct file *file = sim_node_resource(fd, SIM_FILE);

	sim_require(length && offset <= file->size && length <= file->size - offset,
	            "%zu bytes at %ju are not in a file of %zu", length, (uintmax_t)offset,
	            file->size);
	return file;
}

int sim_allocate_pages(int fd, uint64_t offset, size_t length)
{
	struct file *file = file_with(fd, offset, length);

	if (refuses())
		return -ENOMEM;
	for (size_t page = offset / SL_PAGE; page * SL_PAGE < offset + length; page++) {
		if (!file->taken[page])
			memset(file->bytes + page * SL_PAGE, 0, SL_PAGE);
		file->taken[page] = true;
	}
	return 0;
}

void sim_punch_hole(int fd, uint64_t offset, size_t length)
{
	file_with(fd, offset, length);
}

int sim_map(int fd, uint64_t offset, size_t length, bool writable, void **base)
{
	struct file *file = file_with(fd, offset, length);

	(void)writable;
	sim_require(offset % SL_PAGE == 0, "a mapping starts in the middle of a page");
	if (refuses())
		return -ENOMEM;
	sim.tallies.region_mapped += file->heap_of && file->heap_of != sim.process;
	sim.process->mappings++;
	*base = file->bytes + offset;
	return 0;
}

int sim_map_cookie(uint64_t random, void **base)
{
	(void)random;
	if (refuses())
		return -ENOMEM;
	sim.process->mappings++;
	*base = sim.process->cookie = sim_node_memory(sizeof(uint64_t));
	return 0;
}

int sim_unmap(void *base, size_t length)
{
	sim_require(length && sim_in_shared_file((uintptr_t)base) && sim.process->mappings,
	            "rank %u unmaps what it has not mapped", sim.process->number);
	sim.process->mappings--;
	if (base == sim.process->cookie)
		sim.process->cookie = NULL;
	return 0;
}

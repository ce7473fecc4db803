/* changes.c: each change, through the C library and by raw system calls. */
#include "changes.h"

#include <malloc.h>
#include <signal.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "../../runner/silent.h"

#define HUGE_PAGE ((size_t)2 << 20)
#define CALL(name, ...) (raw ? syscall(SYS_##name, __VA_ARGS__) : (long)name(__VA_ARGS__))

/* Far below where the kernel places mappings, so that no other thread takes a gap. */
static char *unused_address(void)
{
	static uintptr_t next = (uintptr_t)1 << 36;

	return (char *)__atomic_add_fetch(&next, 2 * HUGE_PAGE, __ATOMIC_RELAXED);
}

static void *map_at(void *address, size_t length, long flags, bool raw)
{
	flags |= MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED;
	REQUIRE(CALL(mmap, address, length, PROT_READ | PROT_WRITE, flags, -1, 0L) ==
	        (long)address);
	return address;
}

void *map_buffer(void)
{
	return map_at(unused_address(), LENGTH, 0, false);
}

static void *unmap_and_map(void *buffer, bool raw)
{
	REQUIRE(!CALL(munmap, buffer, LENGTH));
	return map_at(buffer, LENGTH, 0, raw);
}

static void *map_over_part(void *buffer, bool raw)
{
	map_at((char *)buffer + LENGTH / 2, LENGTH / 4, 0, raw);
	return buffer;
}

static void *move(void *from, void *to, bool raw)
{
	REQUIRE(CALL(mremap, from, LENGTH, LENGTH, MREMAP_MAYMOVE | MREMAP_FIXED, to) == (long)to);
	return to;
}

static void *move_away(void *buffer, bool raw)
{
	move(buffer, unused_address(), raw);
	return map_at(buffer, LENGTH, 0, raw);
}

static void *move_onto(void *buffer, bool raw)
{
	return move(map_buffer(), buffer, raw);
}

static void *discard_part(void *buffer, bool raw)
{
	REQUIRE(!CALL(madvise, (char *)buffer + LENGTH / 4, LENGTH / 4, MADV_DONTNEED));
	return buffer;
}

static void *attach_over_part(void *buffer, __attribute__((unused)) bool raw)
{
	REQUIRE(attach_segment((char *)buffer + LENGTH / 2, LENGTH / 4));
	return buffer;
}

static void *attach_and_restore(void *buffer, __attribute__((unused)) bool raw)
{
	REQUIRE(attach_detach_and_map((char *)buffer + LENGTH / 2, LENGTH / 4));
	return buffer;
}

static void *guard_part(void *buffer, __attribute__((unused)) bool raw)
{
	REQUIRE(guard_and_unguard((char *)buffer + LENGTH / 2, LENGTH / 4));
	return buffer;
}

bool has_guards(void)
{
	return guard_and_unguard(map_buffer(), LENGTH);
}

/* Parent and child both write while they share the pages, which is when the kernel copies them. */
static void *fork_and_write(void *buffer, bool raw)
{
	pid_t child = raw ? (pid_t)syscall(SYS_clone, SIGCHLD, 0, 0, 0, 0) : fork();
	int status;

	REQUIRE(child >= 0);
	if (!child) {
		memset(buffer, 1, LENGTH / 2);
		kill(getpid(), SIGSTOP);
		_exit(0);
	}
	REQUIRE(waitpid(child, &status, WUNTRACED) == child && WIFSTOPPED(status));
	memset(buffer, 2, LENGTH);
	REQUIRE(!kill(child, SIGKILL) && waitpid(child, &status, 0) == child);
	return buffer;
}

/* The block is larger than the buffer, and than any gap that earlier cases have left. */
static void *allocate_mapped_block(void)
{
	return malloc((size_t)40 << 20);
}

static void *free_mapped_block(void *buffer, __attribute__((unused)) bool raw)
{
	free(buffer);
	return allocate_mapped_block();
}

static _Thread_local char *heap_block;

/* On pages of its own, since on some kernels a write to a neighbour keeps it out of the cache. */
static void *allocate_in_heap(void)
{
	size_t page = (size_t)sysconf(_SC_PAGESIZE);

	mallopt(M_MMAP_THRESHOLD, 2 * LENGTH);
	heap_block = malloc(LENGTH + page);
	return heap_block ? heap_block + (-(uintptr_t)heap_block & (page - 1)) : NULL;
}

static void *free_and_trim(__attribute__((unused)) void *buffer, __attribute__((unused)) bool raw)
{
	free(heap_block);
	malloc_trim(0);
	return allocate_in_heap();
}

static void *map_huge_page(void)
{
	return map_at(unused_address(), HUGE_PAGE, MAP_HUGETLB, false);
}

static void *map_over_huge_page(void *buffer, bool raw)
{
	return map_at(buffer, HUGE_PAGE, MAP_HUGETLB, raw);
}

const struct change changes[] = {
	{ "free-and-trim", allocate_in_heap, free_and_trim, false },
	{ "free", allocate_mapped_block, free_mapped_block, false },
	{ "munmap", map_buffer, unmap_and_map, true },
	{ "map-fixed", map_buffer, map_over_part, true },
	{ "mremap-away", map_buffer, move_away, true },
	{ "mremap-onto", map_buffer, move_onto, true },
	{ "madvise", map_buffer, discard_part, true },
	{ "shmat", map_buffer, attach_over_part, false },
	{ "shmat-and-back", map_buffer, attach_and_restore, false },
	{ "fork", map_buffer, fork_and_write, true },
	{ 0 },
};

const struct change guard_change = { "guard", map_buffer, guard_part, false };
const struct change huge_page_change = { "huge-page", map_huge_page, map_over_huge_page, false };

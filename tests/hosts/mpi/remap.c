/* Replaces the pages of buffers between messages, which a stale registration would not notice. */
#include "checked.h"

#include <stdlib.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "../../runner/silent.h"

#define LEN (512 * KIB)
#define READ_WRITE (PROT_READ | PROT_WRITE)
#define PRIVATE (MAP_PRIVATE | MAP_ANONYMOUS)

static char *map(char *at, size_t len)
{
	char *buf = mmap(at, len, READ_WRITE, PRIVATE | (at ? MAP_FIXED : 0), -1, 0);

	CHECK(buf != MAP_FAILED, "mmap failed");
	return buf;
}

static void unmap_and_map(char *buf)
{
	CHECK(!munmap(buf, LEN), "munmap failed");
	map(buf, LEN);
}

static void map_over_part(char *buf)
{
	map(buf + LEN / 4, LEN / 4);
}

static void move_other_pages_in(char *buf)
{
	CHECK(mremap(map(NULL, LEN), LEN, LEN, MREMAP_MAYMOVE | MREMAP_FIXED, buf) == buf,
	      "mremap failed");
}

static void discard(char *buf)
{
	CHECK(!madvise(buf, LEN, MADV_DONTNEED), "madvise failed");
}

static void raw_unmap_and_map(char *buf)
{
	CHECK(!syscall(SYS_munmap, buf, LEN), "munmap failed");
	CHECK(syscall(SYS_mmap, buf, LEN, READ_WRITE, PRIVATE | MAP_FIXED, -1, 0L) == (long)buf,
	      "mmap failed");
}

static void raw_discard(char *buf)
{
	CHECK(!syscall(SYS_madvise, buf, LEN, MADV_DONTNEED), "madvise failed");
}

static void attach_over_part(char *buf)
{
	CHECK(attach_segment(buf + LEN / 2, LEN / 4), "shmat failed");
}

static void attach_and_restore(char *buf)
{
	CHECK(attach_detach_and_map(buf, LEN), "shmat, shmdt or mmap failed");
}

/* A kernel without guards changes nothing. */
static void guard_part(char *buf)
{
	guard_and_unguard(buf + LEN / 4, LEN / 4);
}

/* The parent writes while a child still shares the pages, so copy-on-write has to choose. */
static void write_beside_child(char *buf)
{
	int gate[2];
	pid_t child;

	CHECK(!pipe(gate), "pipe failed");
	child = fork();
	CHECK(child >= 0, "fork failed");
	close(gate[child ? 0 : 1]);
	if (!child)
		_exit(read(gate[0], buf, 1));
	fill(buf, LEN, 0);
	close(gate[1]);
	waitpid(child, NULL, 0);
}

static void exchange(char *out, char *in)
{
	static uint64_t nth;
	MPI_Status status;

	fill(out, LEN, seed_of(rank, ++nth));
	MPI_Sendrecv(out, LEN, MPI_BYTE, right, 8, in, LEN, MPI_BYTE, left, 8, WORLD, &status);
	verify_received(in, LEN, seed_of(left, nth), &status);
}

void check_remap(void)
{
	static void (*const changes[])(char *buf) = {
		unmap_and_map,      map_over_part,    move_other_pages_in, discard,
		raw_unmap_and_map,  raw_discard,      write_beside_child,  guard_part,
		attach_and_restore, attach_over_part,
	};
	char *out = map(NULL, LEN), *in = map(NULL, LEN);

	exchange(out, in);
	for (size_t i = 0; i < COUNT_OF(changes); i++) {
		/* After this one, the buffers are in the cache. */
		exchange(out, in);
		changes[i](out);
		changes[i](in);
		exchange(out, in);
	}
	munmap(out, LEN);
	munmap(in, LEN);

	for (int i = 0; i < 4; i++) {
		out = allocate(LEN);
		in = allocate(LEN);
		exchange(out, in);
		exchange(out, in);
		free(out);
		free(in);
	}
}

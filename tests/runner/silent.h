/* silent.h: the calls that replace pages without an event from userfaultfd. */
#ifndef TESTS_SILENT_H
#define TESTS_SILENT_H

#include <stdbool.h>
#include <stddef.h>
#include <sys/mman.h>
#include <sys/shm.h>

#ifndef MADV_GUARD_INSTALL
#define MADV_GUARD_INSTALL 102
#define MADV_GUARD_REMOVE 103
#endif

/* The segment ends when it is detached. */
static inline bool attach_segment(void *start, size_t length)
{
	int segment = shmget(IPC_PRIVATE, length, 0600);
	bool attached = shmat(segment, start, SHM_REMAP) == start;

	shmctl(segment, IPC_RMID, NULL);
	return attached;
}

/* Leaves private memory, as before. */
static inline bool attach_detach_and_map(void *start, size_t length)
{
	return attach_segment(start, length) && !shmdt(start) &&
	       mmap(start, length, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED,
	            -1, 0) == start;
}

/* False on a kernel that has no guards, as before Linux 6.13. */
static inline bool guard_and_unguard(void *start, size_t length)
{
	return !madvise(start, length, MADV_GUARD_INSTALL) &&
	       !madvise(start, length, MADV_GUARD_REMOVE);
}

#endif

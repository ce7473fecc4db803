/* other_kernel.c: stands before ioctl and madvise, by the linker's --wrap. */
#include "other_kernel.h"

#include <errno.h>
#include <linux/userfaultfd.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "../runner/silent.h"

_Atomic enum kernel kernel;

int wrapped_ioctl(int fd, unsigned long request, void *argument) __asm__("__wrap_ioctl");
int wrapped_madvise(void *start, size_t length, int advice) __asm__("__wrap_madvise");

static int unknown(void)
{
	errno = EINVAL;
	return -1;
}

static bool is(unsigned long request, unsigned type, unsigned number)
{
	return _IOC_TYPE(request) == type && _IOC_NR(request) == number;
}

/* The probe's answer before the second event of a move, the third event of the trial. */
static bool has_forgotten(unsigned long request, const struct uffdio_writeprotect *protection)
{
	static atomic_uint probes;

	if (request == UFFDIO_API)
		probes = 0;
	return request == UFFDIO_WRITEPROTECT && !protection->range.len && ++probes == 3;
}

int wrapped_ioctl(int fd, unsigned long request, void *argument)
{
	if ((kernel == WITHOUT_SCAN && is(request, 'f', 16)) ||
	    (kernel == WITHOUT_CONTINUE && is(request, UFFDIO, 7)) ||
	    (kernel == SETTLES_EARLY && has_forgotten(request, argument)))
		return unknown();
	return (int)syscall(SYS_ioctl, fd, request, argument);
}

int wrapped_madvise(void *start, size_t length, int advice)
{
	if (kernel == WITHOUT_GUARDS && advice == MADV_GUARD_INSTALL)
		return unknown();
	if (kernel == SILENT_DISCARD && advice == MADV_DONTNEED)
		return 0;
	return (int)syscall(SYS_madvise, start, length, advice);
}

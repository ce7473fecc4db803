/* other_kernel.h: makes this kernel answer the monitor as another would. */
#ifndef SL_TESTS_OTHER_KERNEL_H
#define SL_TESTS_OTHER_KERNEL_H

enum kernel {
	THIS_KERNEL,
	WITHOUT_GUARDS,   /* before Linux 6.13 */
	WITHOUT_SCAN,     /* /proc/self/pagemap is of no use */
	WITHOUT_CONTINUE, /* before Linux 5.13 */
	SETTLES_EARLY,    /* before Linux 5.15: a flag, not a count, tells of changes under way */
	SILENT_DISCARD,   /* MADV_DONTNEED raises no event */
};

/* Set it while no cache is open. */
extern _Atomic enum kernel kernel;

#endif

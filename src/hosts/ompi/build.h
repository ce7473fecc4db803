/* build.h: what the loader sees of a build of the components for one Open MPI. */
#ifndef SL_HOSTS_OMPI_BUILD_H
#define SL_HOSTS_OMPI_BUILD_H

#include <stddef.h>

#define SL_OMPI_EXPORT __attribute__((visibility("default")))

/* Room for either component's struct, in any release. */
#define SL_OMPI_COMPONENT_MAX 512

struct sl_ompi_release {
	int major, minor, patch;
};

struct sl_ompi_build {
	/* NULL if the build suits the running Open MPI, or how it differs. It touches no struct
	 * whose layout depends on the answer. */
	const char *(*misfit)(struct sl_ompi_release host);
	const void *pml, *osc;
	size_t pml_size, osc_size;
};

SL_OMPI_EXPORT extern const struct sl_ompi_build sl_ompi_build;

#endif

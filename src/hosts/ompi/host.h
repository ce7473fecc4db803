/* host.h: what the PML and the OSC share: one endpoint, and its progress. */
#ifndef SL_HOSTS_OMPI_HOST_H
#define SL_HOSTS_OMPI_HOST_H

#include <ompi_config.h>
/* Open MPI's other headers need that one first. */
#include <errno.h>

#include "ompi/communicator/communicator.h"
#include "ompi/datatype/ompi_datatype.h"
#include "ompi/mca/osc/osc.h"
#include "ompi/mca/pml/pml.h"
#include "ompi/request/request.h"
#include "opal/runtime/opal_progress.h"
#include "sluice.h"

#define SL_OMPI_COUNT(array) (sizeof(array) / sizeof(*(array)))
#define SL_OMPI_MIN(a, b) ((a) < (b) ? (a) : (b))
#define SL_OMPI_OWNER(pointer, type, member) \
	((type *)(void *)((char *)(pointer)-offsetof(type, member)))
#define SL_OMPI_COLD __attribute__((cold, noinline))
#define SL_OMPI_INLINE static inline __attribute__((always_inline))

/* What ompi_info shows of either component. */
#define SL_OMPI_COMPONENT                                                                  \
	.mca_component_name = "sluice", .mca_component_major_version = OMPI_MAJOR_VERSION, \
	.mca_component_minor_version = OMPI_MINOR_VERSION,                                 \
	.mca_component_release_version = OMPI_RELEASE_VERSION

extern const mca_pml_base_component_t sl_pml_component;
extern const ompi_osc_base_component_t sl_osc_component;

/* The context of every operation. `finish` runs in whichever thread polls, with no lock held. */
struct sl_ompi_handler {
	void (*finish)(struct sl_ompi_handler *handler, const struct sluice_completion *done);
};

extern sluice_context *sl_ompi_context;
extern sluice_endpoint *sl_ompi_endpoint;

/* Each component opens the endpoint once, and the last to close it closes it. They return an MPI
 * error, as do all the functions of this folder that do not say otherwise. */
int sl_ompi_open(void);
int sl_ompi_close(void);
/* A later session may turn threads on. It has to make a communicator before it can use them. */
void sl_ompi_follow_threads(void);

/* Polls once, and returns the number of operations that it has finished. */
int sl_ompi_progress(void);
/* One step of a wait. */
void sl_ompi_advance(void);

/* For a call on which a program may spin, and that has nothing to wait for. A step now and then
 * lets its other traffic advance, and the rank that it waits for have the core. */
SL_OMPI_INLINE void sl_ompi_give_way(void)
{
	static unsigned calls;

	if (opal_using_threads() || opal_progress_yield_when_idle || ++calls % 8 == 0)
		sl_ompi_advance();
}

/* For a status of Sluice's that is not 0. */
SL_OMPI_COLD int sl_ompi_failure(int status);

static inline int sl_ompi_error(int status)
{
	return OPAL_LIKELY(!status) ? MPI_SUCCESS : sl_ompi_failure(status);
}

/* Returns the new value. Only the program's threads come here, so without several it is plain. */
SL_OMPI_INLINE int sl_ompi_add(int *counter, int amount)
{
	return opal_using_threads() ? __atomic_add_fetch(counter, amount, __ATOMIC_ACQ_REL)
	                            : (*counter += amount);
}

#define SL_OMPI_LOAD(place) __atomic_load_n(place, __ATOMIC_ACQUIRE)
#define SL_OMPI_STORE(place, value) __atomic_store_n(place, value, __ATOMIC_RELEASE)

#endif

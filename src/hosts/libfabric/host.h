/* host.h: who asks for the provider, and what its environment says.
 *
 * An MPI is known by its hints, which are the same under every launcher and way of linking.
 */
#ifndef SL_LIBFABRIC_HOST_H
#define SL_LIBFABRIC_HOST_H

#include "hosts/libfabric/provider.h"

enum sl_fi_host {
	SL_FI_OTHER,
	SL_FI_MPICH,        /* and the MPIs made from it, such as MVAPICH */
	SL_FI_INTEL_MPI,    /* made from an older MPICH, and offered no atomics */
	SL_FI_OPEN_MPI_MTL, /* messages */
	SL_FI_OPEN_MPI_BTL, /* windows */
};

/* The protocols in the answers to these, by which their endpoints are known when they are opened.
 * The top bit marks a provider's own; from 1.21, libfabric's headers have no name for it. */
#define SL_FI_PROTO_MPICH (1U << 31 | 1)
#define SL_FI_PROTO_INTEL_MPI (1U << 31 | 2)

/* `hints` may be NULL in these two. */
enum sl_fi_host sl_fi_recognise(const struct fi_info *hints);
/* Whether the user or the caller has asked for Sluice by name. */
bool sl_fi_is_named(const struct fi_info *hints, enum sl_fi_host host);
/* Whether Open MPI has the settings with which its windows give right results. Warns if not. */
bool sl_fi_suits_open_mpi_windows(void);
/* Reads a variable that is on or off, and off if unset. A bad value is printed and refused. */
int sl_fi_read_switch(const char *name, bool *on);

#endif

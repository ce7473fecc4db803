/* data.h: a buffer with an MPI datatype, as bytes in the order of its type map. */
#ifndef SL_HOSTS_OMPI_DATA_H
#define SL_HOSTS_OMPI_DATA_H

#include "hosts/ompi/host.h"
#include "opal/datatype/opal_convertor.h"

struct sl_ompi_data {
	void *buffer;
	size_t count;
	ompi_datatype_t *type;
};

/* Whether Open MPI has an accelerator, so that any buffer may lie in its memory. */
extern bool sl_ompi_has_devices;
/* Whether Sluice has that one's driver too, and so takes its memory with SLUICE_GPU. */
extern bool sl_ompi_shares_devices;
void sl_ompi_find_devices(void);
bool sl_data_on_device(struct sl_ompi_data data);

SL_OMPI_INLINE size_t sl_data_length(struct sl_ompi_data data)
{
	return data.count * data.type->super.size;
}

SL_OMPI_INLINE bool sl_data_is_contiguous(struct sl_ompi_data data)
{
	const unsigned flags = data.type->super.flags;

	return OPAL_LIKELY(flags & OPAL_DATATYPE_FLAG_NO_GAPS) ||
	       (flags & OPAL_DATATYPE_FLAG_CONTIGUOUS && data.count == 1) || !sl_data_length(data);
}

/* Whether Sluice can take the bytes where they lie, from sl_data_start() on. */
SL_OMPI_INLINE bool sl_data_is_plain(struct sl_ompi_data data)
{
	return sl_data_is_contiguous(data) &&
	       (OPAL_LIKELY(!sl_ompi_has_devices) || !sl_data_on_device(data));
}

/* For data that is not plain: whether Sluice takes it where it lies all the same, with SLUICE_GPU.
 */
SL_OMPI_INLINE bool sl_data_is_for_gpu(struct sl_ompi_data data)
{
	return sl_ompi_shares_devices && sl_data_is_contiguous(data);
}

/* The buffer may be MPI_BOTTOM, a null pointer. */
SL_OMPI_INLINE void *sl_data_start(struct sl_ompi_data data)
{
	return (void *)((uintptr_t)data.buffer + (uintptr_t)data.type->super.true_lb);
}

/* Constructs a convertor, for the caller to destruct. */
void sl_data_convert(struct sl_ompi_data data, bool packing, opal_convertor_t *convertor);

#endif

#include "hosts/ompi/data.h"

#if OMPI_MAJOR_VERSION >= 5
#include "opal/mca/accelerator/base/base.h"
#define ON_DEVICE CONVERTOR_ACCELERATOR
#define HAS_DEVICES                                                                       \
	(strcmp(opal_accelerator_base_selected_component.base_version.mca_component_name, \
	        "null") != 0)
#else
#include "opal/runtime/opal_params.h"
#define ON_DEVICE CONVERTOR_CUDA
#define HAS_DEVICES opal_cuda_support
#endif

bool sl_ompi_has_devices;

void sl_ompi_find_devices(void)
{
	sl_ompi_has_devices = HAS_DEVICES;
}

void sl_data_convert(struct sl_ompi_data data, bool packing, opal_convertor_t *convertor)
{
	OBJ_CONSTRUCT(convertor, opal_convertor_t);
	if (packing)
		opal_convertor_copy_and_prepare_for_send(ompi_mpi_local_convertor,
		                                         &data.type->super, data.count, data.buffer,
		                                         0, convertor);
	else
		opal_convertor_copy_and_prepare_for_recv(ompi_mpi_local_convertor,
		                                         &data.type->super, data.count, data.buffer,
		                                         0, convertor);
}

bool sl_data_on_device(struct sl_ompi_data data)
{
	opal_convertor_t convertor;
	bool on_device;

	if (!sl_ompi_has_devices)
		return false;
	sl_data_convert(data, true, &convertor);
	on_device = convertor.flags & ON_DEVICE;
	OBJ_DESTRUCT(&convertor);
	return on_device;
}

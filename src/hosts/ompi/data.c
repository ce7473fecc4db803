#include "hosts/ompi/data.h"

#if OMPI_MAJOR_VERSION >= 5
#include "opal/mca/accelerator/base/base.h"
#define ON_DEVICE CONVERTOR_ACCELERATOR
#define DEVICES opal_accelerator_base_selected_component.base_version.mca_component_name
#else
#include "opal/runtime/opal_params.h"
#define ON_DEVICE CONVERTOR_CUDA
#define DEVICES (opal_cuda_support ? "cuda" : "null")
#endif

bool sl_ompi_has_devices, sl_ompi_shares_devices;

void sl_ompi_find_devices(void)
{
	sl_ompi_has_devices = strcmp(DEVICES, "null") != 0;
	sl_ompi_shares_devices =
		(!strcmp(DEVICES, "cuda") || !strcmp(DEVICES, "rocm")) && !sluice_check_gpu(NULL);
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
	/* If the driver fails, so will the call of Sluice's that follows. */
	if (sl_ompi_shares_devices && sl_data_is_contiguous(data))
		return sl_data_length(data) && sluice_is_gpu_memory(sl_data_start(data));
	sl_data_convert(data, true, &convertor);
	on_device = convertor.flags & ON_DEVICE;
	OBJ_DESTRUCT(&convertor);
	return on_device;
}

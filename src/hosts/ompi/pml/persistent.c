/* persistent.c: requests that keep their arguments. Partitioned ones are built on these. */
#include "hosts/ompi/pml/pml.h"

static int keep(sl_pml_request *request, int rank, int tag, mca_pml_base_send_mode_t mode,
                ompi_request_t **made)
{
	if (!request)
		return MPI_ERR_NO_MEM;
	request->super.req_status = ompi_status_empty;
	request->rank = rank;
	request->tag = tag;
	request->mode = mode;
	*made = &request->super;
	return MPI_SUCCESS;
}

int sl_pml_isend_init(const void *buffer, size_t count, ompi_datatype_t *type, int rank, int tag,
                      mca_pml_base_send_mode_t mode, ompi_communicator_t *comm,
                      ompi_request_t **made)
{
	const struct sl_ompi_data data = { (void *)buffer, count, type };

	return keep(sl_pml_request_new(comm, data, false, true), rank, tag, mode, made);
}

int sl_pml_irecv_init(void *buffer, size_t count, ompi_datatype_t *type, int rank, int tag,
                      ompi_communicator_t *comm, ompi_request_t **made)
{
	const struct sl_ompi_data data = { buffer, count, type };

	return keep(sl_pml_request_new(comm, data, true, true), rank, tag,
	            MCA_PML_BASE_SEND_STANDARD, made);
}

/* MPI_Startall drops what this returns, so a failure goes to its request. */
int sl_pml_start(size_t count, ompi_request_t **requests)
{
	for (size_t i = 0; i < count; i++) {
		sl_pml_request *request = (sl_pml_request *)requests[i];

		if (request && request->super.req_type == OMPI_REQUEST_PML)
			(request->receiving ? sl_pml_start_receive : sl_pml_start_send)(request);
	}
	return MPI_SUCCESS;
}

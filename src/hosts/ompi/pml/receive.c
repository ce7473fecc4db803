/* receive.c: receives, probes, and messages that a probe has matched. */
#include "hosts/ompi/pml/pml.h"

SL_OMPI_INLINE int post(sl_pml_request *request, struct sl_ompi_data data, int rank, int tag,
                        ompi_communicator_t *comm)
{
	struct sl_pml_envelope from;
	struct sl_pml_bytes bytes;
	int error = sl_pml_address(comm, rank, tag, false, &from);

	if (OPAL_UNLIKELY(error || (error = sl_pml_open_bytes(request, data, &bytes))))
		return error;
	return sl_ompi_error(sluice_recv(sl_ompi_endpoint, from.peer, bytes.iov.iov_base,
	                                 bytes.iov.iov_len, from.tag, from.ignore, bytes.flags,
	                                 &request->handler));
}

int sl_pml_recv(void *buffer, size_t count, ompi_datatype_t *type, int rank, int tag,
                ompi_communicator_t *comm, ompi_status_public_t *status)
{
	const struct sl_ompi_data data = { buffer, count, type };
	sl_pml_request request;

	sl_pml_blocking_begin(&request, comm, data, true);
	return sl_pml_blocking_end(&request, post(&request, data, rank, tag, comm), status);
}

SL_OMPI_INLINE void start(sl_pml_request *request, struct sl_ompi_data data, int rank, int tag,
                          ompi_communicator_t *comm)
{
	int error;

	sl_pml_request_begin(request);
	error = post(request, data, rank, tag, comm);
	if (OPAL_UNLIKELY(error))
		sl_pml_request_end(request, error);
}

int sl_pml_irecv(void *buffer, size_t count, ompi_datatype_t *type, int rank, int tag,
                 ompi_communicator_t *comm, ompi_request_t **made)
{
	const struct sl_ompi_data data = { buffer, count, type };
	sl_pml_request *request = sl_pml_request_new(comm, data, true, false);

	if (OPAL_UNLIKELY(!request))
		return MPI_ERR_NO_MEM;
	*made = &request->super;
	start(request, data, rank, tag, comm);
	return MPI_SUCCESS;
}

void sl_pml_start_receive(sl_pml_request *request)
{
	start(request, request->data, request->rank, request->tag,
	      request->super.req_mpi_object.comm);
}

/* With `claim`, the message is also taken out of matching. */
SL_OMPI_INLINE int look(int rank, int tag, ompi_communicator_t *comm, int *matched,
                        ompi_status_public_t *status, sluice_message **claim)
{
	struct sl_pml_envelope from;
	struct sluice_completion found;
	int error = sl_pml_address(comm, rank, tag, false, &from);

	*matched = false;
	if (error)
		return error;
	error = sluice_probe(sl_ompi_endpoint, from.peer, from.tag, from.ignore, 0, &found,
	                     sizeof(found), claim);
	if (error == -ENOMSG) {
		sl_ompi_give_way();
		return MPI_SUCCESS;
	}
	*matched = !error;
	if (!error)
		sl_pml_set_status(status, (int)found.data, (int)(uint32_t)found.tag,
		                  found.message_length);
	return sl_ompi_error(error);
}

int sl_pml_iprobe(int rank, int tag, ompi_communicator_t *comm, int *matched,
                  ompi_status_public_t *status)
{
	return look(rank, tag, comm, matched, status, NULL);
}

int sl_pml_probe(int rank, int tag, ompi_communicator_t *comm, ompi_status_public_t *status)
{
	int matched = false, error = MPI_SUCCESS;

	while (!matched && !error)
		error = look(rank, tag, comm, &matched, status, NULL);
	return error;
}

int sl_pml_improbe(int rank, int tag, ompi_communicator_t *comm, int *matched,
                   ompi_message_t **message, ompi_status_public_t *status)
{
	sluice_message *claimed;
	ompi_status_public_t found = { 0 };
	const int error = look(rank, tag, comm, matched, &found, &claimed);
	ompi_message_t *made;

	*message = MPI_MESSAGE_NULL;
	if (!*matched)
		return error;
	made = OBJ_NEW(ompi_message_t);
	if (!made)
		return MPI_ERR_NO_MEM;
	sl_pml_set_status(status, found.MPI_SOURCE, found.MPI_TAG, found._ucount);
	OBJ_RETAIN(comm);
	made->comm = comm;
	made->req_ptr = claimed;
	made->peer = found.MPI_SOURCE;
	made->count = found._ucount;
	*message = made;
	return MPI_SUCCESS;
}

int sl_pml_mprobe(int rank, int tag, ompi_communicator_t *comm, ompi_message_t **message,
                  ompi_status_public_t *status)
{
	int matched = false, error = MPI_SUCCESS;

	while (!matched && !error)
		error = sl_pml_improbe(rank, tag, comm, &matched, message, status);
	return error;
}

static int post_matched(sl_pml_request *request, ompi_message_t **message)
{
	struct sl_pml_bytes bytes;
	int error = sl_pml_open_bytes(request, request->data, &bytes);

	if (!error)
		error = sl_ompi_error(sluice_recv_claimed(sl_ompi_endpoint, (*message)->req_ptr,
		                                          &bytes.iov, 1, bytes.flags,
		                                          &request->handler));
	if (error)
		return error;
	if ((*message)->m_f_to_c_index != MPI_UNDEFINED)
		opal_pointer_array_set_item(&ompi_message_f_to_c_table, (*message)->m_f_to_c_index,
		                            NULL);
	OBJ_RELEASE((*message)->comm);
	OBJ_RELEASE(*message);
	*message = MPI_MESSAGE_NULL;
	return MPI_SUCCESS;
}

int sl_pml_mrecv(void *buffer, size_t count, ompi_datatype_t *type, ompi_message_t **message,
                 ompi_status_public_t *status)
{
	sl_pml_request request;

	sl_pml_blocking_begin(&request, (*message)->comm,
	                      (struct sl_ompi_data){ buffer, count, type }, true);
	return sl_pml_blocking_end(&request, post_matched(&request, message), status);
}

int sl_pml_imrecv(void *buffer, size_t count, ompi_datatype_t *type, ompi_message_t **message,
                  ompi_request_t **made)
{
	ompi_communicator_t *comm = (*message)->comm;
	sl_pml_request *request =
		sl_pml_request_new(comm, (struct sl_ompi_data){ buffer, count, type }, true, false);
	int error;

	if (!request)
		return MPI_ERR_NO_MEM;
	*made = &request->super;
	sl_pml_request_begin(request);
	error = post_matched(request, message);
	if (error)
		sl_pml_request_end(request, error);
	return MPI_SUCCESS;
}

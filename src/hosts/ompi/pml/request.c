/* request.c: a request's bytes, its completion and its end. */
#include <pthread.h>

#include "hosts/ompi/pml/pml.h"

struct sl_pml_pool sl_pml_pool;
static pthread_mutex_t pool_lock = PTHREAD_MUTEX_INITIALIZER;

int sl_pml_convert(sl_pml_request *request, struct sl_pml_bytes *bytes)
{
	if (sl_data_is_for_gpu(request->data)) {
		bytes->flags = SLUICE_GPU;
		return MPI_SUCCESS;
	}
	if (!sl_data_on_device(request->data)) {
		sl_stream_open(&request->stream, request->data, !request->receiving);
		request->form = SL_PML_STREAMED;
		OMPI_DATATYPE_RETAIN(request->data.type);
		bytes->iov.iov_base = &request->stream.packer;
		bytes->flags = SLUICE_PACKED;
		return MPI_SUCCESS;
	}
	bytes->iov.iov_base = request->stage = malloc(bytes->iov.iov_len + 1);
	if (!request->stage)
		return MPI_ERR_NO_MEM;
	request->form = SL_PML_STAGED;
	OMPI_DATATYPE_RETAIN(request->data.type);
	if (!request->receiving)
		sl_data_pack(request->data, request->stage);
	return MPI_SUCCESS;
}

static void close_bytes(sl_pml_request *request, size_t length)
{
	ompi_datatype_t *type = request->data.type;

	if (request->form == SL_PML_PLAIN)
		return;
	if (request->form == SL_PML_STREAMED) {
		sl_stream_close(&request->stream);
	} else {
		if (request->receiving)
			sl_data_unpack(request->data, request->stage, length);
		free(request->stage);
	}
	OMPI_DATATYPE_RELEASE(type);
}

/* A callback may free the request or start it again, and another thread may then be done with it.
 */
SL_OMPI_INLINE void complete(sl_pml_request *request, const struct sluice_completion *done)
{
	ompi_status_public_t *status = &request->super.req_status;

	if (OPAL_UNLIKELY(request->form != SL_PML_PLAIN))
		close_bytes(request, done->length);
	sl_pml_set_status(status, (int)done->data, (int)(uint32_t)done->tag, done->length);
	status->MPI_ERROR = MPI_SUCCESS;
	if (OPAL_UNLIKELY(done->status == -ECANCELED))
		status->_cancelled = 1;
	else if (OPAL_UNLIKELY(done->status))
		status->MPI_ERROR = sl_ompi_failure(done->status);
	ompi_request_complete(&request->super, true);
}

static __attribute__((noinline)) void retire(sl_pml_request *request)
{
	sl_pml_request_clear(request);
	if (!opal_using_threads()) {
		sl_pml_pool_put(request);
		return;
	}
	pthread_mutex_lock(&pool_lock);
	sl_pml_pool_put(request);
	pthread_mutex_unlock(&pool_lock);
}

SL_OMPI_INLINE void release(sl_pml_request *request)
{
	if (!sl_ompi_add(&request->holds, -1))
		retire(request);
}

static void finish(struct sl_ompi_handler *handler, const struct sluice_completion *done)
{
	sl_pml_request *request = SL_OMPI_OWNER(handler, sl_pml_request, handler);

	complete(request, done);
	release(request);
}

void sl_pml_request_end(sl_pml_request *request, int error)
{
	close_bytes(request, 0);
	request->super.req_status = ompi_status_empty;
	request->super.req_status.MPI_ERROR = error;
	ompi_request_complete(&request->super, true);
	release(request);
}

void sl_pml_finish_blocking(struct sl_ompi_handler *handler, const struct sluice_completion *done)
{
	complete(SL_OMPI_OWNER(handler, sl_pml_request, handler), done);
}

int sl_pml_blocking_end(sl_pml_request *request, int error, ompi_status_public_t *status)
{
	const ompi_status_public_t *own = &request->super.req_status;
	ompi_communicator_t *comm = request->super.req_mpi_object.comm;

	if (OPAL_UNLIKELY(error)) {
		close_bytes(request, 0);
	} else {
		sl_pml_wait(request);
		sl_pml_set_status(status, own->MPI_SOURCE, own->MPI_TAG, own->_ucount);
		error = own->MPI_ERROR;
	}
	/* After an error the caller needs its handler, even if the program has freed it. */
	if (OPAL_LIKELY(!error) || ((opal_object_t *)comm)->obj_reference_count > 1)
		OBJ_RELEASE(comm);
	return error;
}

int sl_pml_request_free(ompi_request_t **handle)
{
	release((sl_pml_request *)*handle);
	*handle = MPI_REQUEST_NULL;
	return MPI_SUCCESS;
}

/* As with ob1, a send is never cancelled, and neither is a receive that has matched. */
static int cancel(ompi_request_t *handle, int complete_it)
{
	sl_pml_request *request = (sl_pml_request *)handle;

	if (request->receiving)
		sluice_cancel(sl_ompi_endpoint, &request->handler);
	return MPI_SUCCESS;
}

static void construct(sl_pml_request *request)
{
	request->super.req_type = OMPI_REQUEST_PML;
	request->super.req_start = sl_pml_start;
	request->super.req_free = sl_pml_request_free;
	request->super.req_cancel = cancel;
	request->handler.finish = finish;
}

static OBJ_CLASS_INSTANCE(sl_pml_request, ompi_request_t, construct, NULL);

sl_pml_request *sl_pml_request_find(void)
{
	sl_pml_request *request;

	pthread_mutex_lock(&pool_lock);
	request = sl_pml_pool.first ? sl_pml_pool_take() : NULL;
	pthread_mutex_unlock(&pool_lock);
	return request ? request : OBJ_NEW(sl_pml_request);
}

void sl_pml_pool_empty(void)
{
	while (sl_pml_pool.first) {
		sl_pml_request *request = sl_pml_pool_take();

		OBJ_RELEASE(request);
	}
}

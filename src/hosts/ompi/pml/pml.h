/* pml.h: what the files of the PML share.
 *
 * A message's tag has its communicator's context id in its upper half and the MPI tag in its lower,
 * and its data is the sender's rank. Collectives use negative tags, which MPI_ANY_TAG does not
 * match.
 */
#ifndef SL_HOSTS_OMPI_PML_PML_H
#define SL_HOSTS_OMPI_PML_PML_H

#include "hosts/ompi/stream.h"
#include "ompi/message/message.h"

/* peers.c */

int sl_pml_peers_open(void);
void sl_pml_peers_close(void);
int sl_pml_add_comm(ompi_communicator_t *comm);
int sl_pml_del_comm(ompi_communicator_t *comm);
SL_OMPI_COLD int sl_pml_resolve(ompi_communicator_t *comm, int rank);

/* A communicator's c_pml_comm. */
struct mca_pml_comm_t {
	uint64_t context; /* in its place in a tag */
	/* For each rank of the remote group, one more than its peer; or 0 before its first use. */
	sluice_peer peers[];
};

/* Whom a message is for, or from, and its tag. */
struct sl_pml_envelope {
	uint64_t tag, ignore;
	sluice_peer peer;
};

SL_OMPI_INLINE int sl_pml_address(ompi_communicator_t *comm, int rank, int tag, bool sending,
                                  struct sl_pml_envelope *envelope)
{
	const struct mca_pml_comm_t *own = comm->c_pml_comm;
	const bool any_tag = !sending && tag == MPI_ANY_TAG;
	int error = MPI_SUCCESS;

	envelope->peer = SLUICE_ANY_PEER;
	if (sending || rank != MPI_ANY_SOURCE) {
		if (OPAL_UNLIKELY(!SL_OMPI_LOAD(&own->peers[rank])))
			error = sl_pml_resolve(comm, rank);
		envelope->peer = SL_OMPI_LOAD(&own->peers[rank]) - 1;
	}
	envelope->tag = own->context | (any_tag ? 0 : (uint32_t)tag);
	envelope->ignore = any_tag ? INT_MAX : 0;
	return error;
}

/* request.c */

/* How Sluice is given a request's bytes. */
enum sl_pml_form {
	SL_PML_PLAIN,
	SL_PML_STREAMED,
	SL_PML_STAGED, /* a copy of a device's memory that only Open MPI's convertor can pack */
};

/* A blocking call has one on its stack, of which only what the call uses is set. */
typedef struct sl_pml_request {
	ompi_request_t super;
	struct sl_ompi_handler handler;
	struct sl_pml_request *next; /* in the pool */
	int holds; /* one for the program's handle, and one while Sluice has the operation */
	uint8_t form;
	bool receiving;
	struct sl_ompi_data data;
	void *stage;
	/* The other arguments of a persistent one. */
	int rank, tag;
	mca_pml_base_send_mode_t mode;
	struct sl_ompi_stream stream;
} sl_pml_request;

/* Requests that are kept for the next call. Open MPI's own lists are inline code whose atomics
 * depend on how it was configured. */
struct sl_pml_pool {
	sl_pml_request *first;
	unsigned count;
};

#define SL_PML_POOL_MAX 16384

extern struct sl_pml_pool sl_pml_pool;
sl_pml_request *sl_pml_request_find(void);
void sl_pml_pool_empty(void);

/* The pool is not empty, and no other thread is using it. */
SL_OMPI_INLINE sl_pml_request *sl_pml_pool_take(void)
{
	sl_pml_request *request = sl_pml_pool.first;

	sl_pml_pool.first = request->next;
	sl_pml_pool.count--;
	return request;
}

SL_OMPI_INLINE void sl_pml_pool_put(sl_pml_request *request)
{
	if (OPAL_UNLIKELY(sl_pml_pool.count == SL_PML_POOL_MAX)) {
		OBJ_RELEASE(request);
		return;
	}
	request->next = sl_pml_pool.first;
	sl_pml_pool.first = request;
	sl_pml_pool.count++;
}

/* The req_free of every request of this PML. */
int sl_pml_request_free(ompi_request_t **handle);

/* Before a request that nobody holds goes back to the pool. */
SL_OMPI_INLINE void sl_pml_request_clear(sl_pml_request *request)
{
	OMPI_REQUEST_FINI(&request->super)
	if (request->super.req_persistent)
		OMPI_DATATYPE_RELEASE(request->data.type);
	OBJ_RELEASE(request->super.req_mpi_object.comm);
}

/* NULL without memory. It is inactive, and has one hold. */
SL_OMPI_INLINE sl_pml_request *sl_pml_request_new(ompi_communicator_t *comm,
                                                  struct sl_ompi_data data, bool receiving,
                                                  bool persistent)
{
	sl_pml_request *request = !opal_using_threads() && sl_pml_pool.first
	                                  ? sl_pml_pool_take()
	                                  : sl_pml_request_find();

	if (OPAL_UNLIKELY(!request))
		return NULL;
	OMPI_REQUEST_INIT(&request->super, persistent)
	request->super.req_mpi_object.comm = comm;
	request->holds = 1;
	request->receiving = receiving;
	request->data = data;
	OBJ_RETAIN(comm);
	if (persistent)
		OMPI_DATATYPE_RETAIN(data.type);
	return request;
}

/* Before each start. Afterwards, Sluice or sl_pml_request_end() must end the request. */
SL_OMPI_INLINE void sl_pml_request_begin(sl_pml_request *request)
{
	request->super.req_complete = REQUEST_PENDING;
	request->super.req_state = OMPI_REQUEST_ACTIVE;
	request->super.req_status._cancelled = 0;
	request->form = SL_PML_PLAIN;
	sl_ompi_add(&request->holds, 1);
}

/* Completes one that Sluice does not have: with an error, or because it needed no waiting. */
void sl_pml_request_end(sl_pml_request *request, int error);

void sl_pml_finish_blocking(struct sl_ompi_handler *handler, const struct sluice_completion *done);

/* Another thread may free the communicator meanwhile. */
SL_OMPI_INLINE void sl_pml_blocking_begin(sl_pml_request *request, ompi_communicator_t *comm,
                                          struct sl_ompi_data data, bool receiving)
{
	request->super.req_complete = REQUEST_PENDING;
	request->super.req_type = OMPI_REQUEST_PML;
	request->super.req_state = OMPI_REQUEST_ACTIVE;
	request->super.req_complete_cb = NULL;
	request->super.req_status._cancelled = 0;
	request->super.req_mpi_object.comm = comm;
	OBJ_RETAIN(comm);
	request->handler.finish = sl_pml_finish_blocking;
	request->form = SL_PML_PLAIN;
	request->receiving = receiving;
	request->data = data;
}

/* Waits, unless `error` kept it from starting. `status` may be MPI_STATUS_IGNORE. */
int sl_pml_blocking_end(sl_pml_request *request, int error, ompi_status_public_t *status);

/* What a call of Sluice's takes for a request's bytes. */
struct sl_pml_bytes {
	struct iovec iov;
	uint32_t flags;
};

int sl_pml_convert(sl_pml_request *request, struct sl_pml_bytes *bytes);

/* `data` is the request's, which a caller that has just stored it need not load again. */
SL_OMPI_INLINE int sl_pml_open_bytes(sl_pml_request *request, struct sl_ompi_data data,
                                     struct sl_pml_bytes *bytes)
{
	*bytes = (struct sl_pml_bytes){ .iov = { sl_data_start(data), sl_data_length(data) } };
	return OPAL_LIKELY(sl_data_is_plain(data)) ? MPI_SUCCESS : sl_pml_convert(request, bytes);
}

/* Leaves the error field alone, as MPI demands of calls that give one status. */
SL_OMPI_INLINE void sl_pml_set_status(ompi_status_public_t *status, int source, int tag,
                                      size_t length)
{
	if (status == MPI_STATUS_IGNORE)
		return;
	status->MPI_SOURCE = source;
	status->MPI_TAG = tag;
	status->_ucount = length;
	status->_cancelled = 0;
}

/* send.c */

int sl_pml_send(const void *buffer, size_t count, ompi_datatype_t *type, int rank, int tag,
                mca_pml_base_send_mode_t mode, ompi_communicator_t *comm);
int sl_pml_isend(const void *buffer, size_t count, ompi_datatype_t *type, int rank, int tag,
                 mca_pml_base_send_mode_t mode, ompi_communicator_t *comm, ompi_request_t **made);
void sl_pml_start_send(sl_pml_request *request);

/* receive.c */

int sl_pml_recv(void *buffer, size_t count, ompi_datatype_t *type, int rank, int tag,
                ompi_communicator_t *comm, ompi_status_public_t *status);
int sl_pml_irecv(void *buffer, size_t count, ompi_datatype_t *type, int rank, int tag,
                 ompi_communicator_t *comm, ompi_request_t **made);
void sl_pml_start_receive(sl_pml_request *request);
int sl_pml_iprobe(int rank, int tag, ompi_communicator_t *comm, int *matched,
                  ompi_status_public_t *status);
int sl_pml_probe(int rank, int tag, ompi_communicator_t *comm, ompi_status_public_t *status);
int sl_pml_improbe(int rank, int tag, ompi_communicator_t *comm, int *matched,
                   ompi_message_t **message, ompi_status_public_t *status);
int sl_pml_mprobe(int rank, int tag, ompi_communicator_t *comm, ompi_message_t **message,
                  ompi_status_public_t *status);
int sl_pml_mrecv(void *buffer, size_t count, ompi_datatype_t *type, ompi_message_t **message,
                 ompi_status_public_t *status);
int sl_pml_imrecv(void *buffer, size_t count, ompi_datatype_t *type, ompi_message_t **message,
                  ompi_request_t **made);

/* wait.c */

/* For the request of a blocking call. */
void sl_pml_wait(sl_pml_request *request);
void sl_pml_take_over_waits(void);
void sl_pml_give_back_waits(void);

/* persistent.c */

int sl_pml_isend_init(const void *buffer, size_t count, ompi_datatype_t *type, int rank, int tag,
                      mca_pml_base_send_mode_t mode, ompi_communicator_t *comm,
                      ompi_request_t **made);
int sl_pml_irecv_init(void *buffer, size_t count, ompi_datatype_t *type, int rank, int tag,
                      ompi_communicator_t *comm, ompi_request_t **made);
int sl_pml_start(size_t count, ompi_request_t **requests);

#endif

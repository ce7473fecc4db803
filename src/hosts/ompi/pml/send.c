/* send.c: the send modes. A short message is injected, and needs no request. */
#include "hosts/ompi/pml/pml.h"
#include "ompi/mca/pml/base/pml_base_bsend.h"

/* What send_at_once() returns for a message that has to be waited for. */
#define NOT_YET INT_MAX
/* A longer message fits no ring, unless a knob says so. */
#define WORTH_TRYING 8192

/* A buffered send whose copy Sluice has. */
struct buffered {
	struct sl_ompi_handler handler;
	void *copy;
};

/* The program was told long ago that the send is complete, so a failure can only be printed. */
static void finish_buffered(struct sl_ompi_handler *handler, const struct sluice_completion *done)
{
	struct buffered *send = SL_OMPI_OWNER(handler, struct buffered, handler);

	if (done->status)
		sluice_log(
			SLUICE_LOG_ERROR,
			"a buffered send of %zu bytes was lost: %s; find out why its receiver left",
			done->message_length, strerror(-done->status));
	mca_pml_base_bsend_request_free(send->copy);
	free(send);
}

static SL_OMPI_COLD int send_buffered(struct sl_ompi_data data, sluice_peer peer, uint64_t tag,
                                      int sender)
{
	const size_t length = sl_data_length(data);
	void *copy = mca_pml_base_bsend_request_alloc_buf(length);
	struct buffered *send;
	int status = -ENOMEM;

	/* Earlier sends that are complete keep their room until that has been seen. */
	while (!copy && sl_ompi_progress())
		continue;
	if (!copy && !(copy = mca_pml_base_bsend_request_alloc_buf(length)))
		return MPI_ERR_BUFFER;
	sl_data_pack(data, copy);
	send = malloc(sizeof(*send));
	if (send) {
		*send = (struct buffered){ { finish_buffered }, copy };
		status = sluice_send(sl_ompi_endpoint, peer, copy, length, tag, (uint64_t)sender,
		                     SLUICE_DATA, &send->handler);
	}
	if (status) {
		mca_pml_base_bsend_request_free(copy);
		free(send);
	}
	return sl_ompi_error(status);
}

static __attribute__((noinline)) int inject_unusual(struct sl_ompi_data data, sluice_peer peer,
                                                    uint64_t tag, int sender)
{
	uint8_t packed[SLUICE_INJECT_MAX];

	if (sl_data_is_for_gpu(data))
		return sluice_inject(sl_ompi_endpoint, peer, sl_data_start(data),
		                     sl_data_length(data), tag, (uint64_t)sender,
		                     SLUICE_DATA | SLUICE_GPU);
	sl_data_pack(data, packed);
	return sluice_inject(sl_ompi_endpoint, peer, packed, sl_data_length(data), tag,
	                     (uint64_t)sender, SLUICE_DATA);
}

/* Addresses the message, and sends it if that frees its buffer at once. */
SL_OMPI_INLINE int send_at_once(struct sl_ompi_data data, int rank, int tag,
                                mca_pml_base_send_mode_t mode, ompi_communicator_t *comm,
                                struct sl_pml_envelope *to)
{
	const int error = sl_pml_address(comm, rank, tag, true, to), sender = ompi_comm_rank(comm);
	const size_t length = sl_data_length(data);

	if (OPAL_UNLIKELY(error))
		return error;
	if (OPAL_LIKELY(length <= WORTH_TRYING && mode != MCA_PML_BASE_SEND_SYNCHRONOUS)) {
		int status = -EAGAIN;

		if (OPAL_LIKELY(sl_data_is_plain(data)))
			status = sluice_inject(
				sl_ompi_endpoint, to->peer, sl_data_start(data), length, to->tag,
				(uint64_t)sender,
				SLUICE_DATA | (length > SLUICE_INJECT_MAX ? SLUICE_NOW : 0));
		else if (length <= SLUICE_INJECT_MAX)
			status = inject_unusual(data, to->peer, to->tag, sender);
		if (OPAL_LIKELY(status != -EAGAIN))
			return sl_ompi_error(status);
	}
	return mode == MCA_PML_BASE_SEND_BUFFERED ? send_buffered(data, to->peer, to->tag, sender)
	                                          : NOT_YET;
}

static int post(sl_pml_request *request, struct sl_pml_envelope to, mca_pml_base_send_mode_t mode,
                ompi_communicator_t *comm)
{
	const uint32_t flags =
		SLUICE_DATA | (mode == MCA_PML_BASE_SEND_SYNCHRONOUS ? SLUICE_MATCHED : 0);
	struct sl_pml_bytes bytes;
	const int error = sl_pml_open_bytes(request, request->data, &bytes);

	return error ? error
	             : sl_ompi_error(sluice_send(sl_ompi_endpoint, to.peer, bytes.iov.iov_base,
	                                         bytes.iov.iov_len, to.tag,
	                                         (uint64_t)ompi_comm_rank(comm),
	                                         flags | bytes.flags, &request->handler));
}

static __attribute__((noinline)) int send_and_wait(struct sl_ompi_data data,
                                                   struct sl_pml_envelope to,
                                                   mca_pml_base_send_mode_t mode,
                                                   ompi_communicator_t *comm)
{
	sl_pml_request request;

	sl_pml_blocking_begin(&request, comm, data, false);
	return sl_pml_blocking_end(&request, post(&request, to, mode, comm), MPI_STATUS_IGNORE);
}

int sl_pml_send(const void *buffer, size_t count, ompi_datatype_t *type, int rank, int tag,
                mca_pml_base_send_mode_t mode, ompi_communicator_t *comm)
{
	const struct sl_ompi_data data = { (void *)buffer, count, type };
	struct sl_pml_envelope to;
	const int outcome = send_at_once(data, rank, tag, mode, comm, &to);

	return outcome == NOT_YET ? send_and_wait(data, to, mode, comm) : outcome;
}

/* `outcome` is that of send_at_once(). */
static void start(sl_pml_request *request, int outcome, struct sl_pml_envelope to,
                  mca_pml_base_send_mode_t mode)
{
	sl_pml_request_begin(request);
	if (outcome != NOT_YET ||
	    (outcome = post(request, to, mode, request->super.req_mpi_object.comm)))
		sl_pml_request_end(request, outcome);
}

int sl_pml_isend(const void *buffer, size_t count, ompi_datatype_t *type, int rank, int tag,
                 mca_pml_base_send_mode_t mode, ompi_communicator_t *comm, ompi_request_t **made)
{
	const struct sl_ompi_data data = { (void *)buffer, count, type };
	struct sl_pml_envelope to;
	const int outcome = send_at_once(data, rank, tag, mode, comm, &to);
	sl_pml_request *request;

	*made = &ompi_request_empty;
	if (OPAL_LIKELY(outcome != NOT_YET))
		return outcome;
	request = sl_pml_request_new(comm, data, false, false);
	if (!request)
		return MPI_ERR_NO_MEM;
	*made = &request->super;
	start(request, outcome, to, mode);
	return MPI_SUCCESS;
}

void sl_pml_start_send(sl_pml_request *request)
{
	struct sl_pml_envelope to;
	const int outcome = send_at_once(request->data, request->rank, request->tag, request->mode,
	                                 request->super.req_mpi_object.comm, &to);

	start(request, outcome, to, request->mode);
}

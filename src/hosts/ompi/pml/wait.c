/* wait.c: MPI_Wait and MPI_Waitall poll Sluice themselves, and leave what is unusual to Open MPI's
 * own.
 *
 * Those turn slowly, as each turn polls every component. They also put all waiting threads but one
 * to sleep, and a thread that is woken spins until its waker has run again: on one core, for a time
 * slice. So threads go to them only once a wait has been long.
 */
#include "hosts/ompi/pml/pml.h"

/* Long enough for Sluice to find out whether others want the core. */
#define TURNS 16384

static ompi_request_fns_t own;

SL_OMPI_INLINE bool is_pending(const ompi_request_t *request)
{
	return !REQUEST_COMPLETE(request) && request->req_type == OMPI_REQUEST_PML &&
	       request->req_state != OMPI_REQUEST_INACTIVE;
}

/* False if the rest of the wait is for Open MPI. */
SL_OMPI_INLINE bool poll_for(const ompi_request_t *request, bool bounded)
{
	for (unsigned turn = 0; is_pending(request); turn++) {
		if (turn == TURNS && (bounded || opal_using_threads()))
			return false;
		sl_ompi_advance();
	}
	return true;
}

/* Ends a request that is complete and ordinary, or returns false. Leaves MPI_ERROR alone. */
SL_OMPI_INLINE bool end_plainly(ompi_request_t **handle, ompi_status_public_t *status)
{
	ompi_request_t *request = *handle;
	const ompi_status_public_t *result = &request->req_status;

	if (request != &ompi_request_empty &&
	    (request->req_free != sl_pml_request_free || ((sl_pml_request *)request)->holds != 1 ||
	     request->req_persistent || result->MPI_ERROR || result->_cancelled))
		return false;
	sl_pml_set_status(status, result->MPI_SOURCE, result->MPI_TAG, result->_ucount);
	*handle = MPI_REQUEST_NULL;
	if (request != &ompi_request_empty) {
		sl_pml_request_clear((sl_pml_request *)request);
		sl_pml_pool_put((sl_pml_request *)request);
	}
	return true;
}

static int wait_for_one(ompi_request_t **request, ompi_status_public_t *status)
{
	poll_for(*request, false);
	if (!opal_using_threads() && end_plainly(request, status))
		return MPI_SUCCESS;
	return own.req_wait(request, status);
}

static bool any_has_failed(size_t count, ompi_request_t *const *requests)
{
	for (size_t i = 0; i < count; i++)
		if (REQUEST_COMPLETE(requests[i]) && requests[i]->req_status.MPI_ERROR)
			return true;
	return false;
}

/* It ends at the first failure, even if other requests would never finish. */
static int wait_for_all(size_t count, ompi_request_t **requests, ompi_status_public_t *statuses)
{
	size_t done = 0;

	for (size_t i = 0; i < count;) {
		ompi_status_public_t *status = statuses ? &statuses[i] : MPI_STATUS_IGNORE;

		if (!poll_for(requests[i], true)) {
			if (opal_using_threads() || any_has_failed(count - done, requests + done))
				break;
			continue;
		}
		if (i++ == done && !opal_using_threads() && end_plainly(&requests[done], status)) {
			if (status)
				status->MPI_ERROR = MPI_SUCCESS;
			done++;
		}
	}
	if (done == count)
		return MPI_SUCCESS;
	return own.req_wait_all(count - done, requests + done,
	                        statuses ? statuses + done : statuses);
}

/* Open MPI's wait also orders the caller's loads after another thread's completion. */
void sl_pml_wait(sl_pml_request *request)
{
	poll_for(&request->super, false);
	if (opal_using_threads())
		ompi_request_wait_completion(&request->super);
}

void sl_pml_take_over_waits(void)
{
	if (ompi_request_functions.req_wait == wait_for_one)
		return;
	own = ompi_request_functions;
	ompi_request_functions.req_wait = wait_for_one;
	ompi_request_functions.req_wait_all = wait_for_all;
}

void sl_pml_give_back_waits(void)
{
	if (ompi_request_functions.req_wait == wait_for_one)
		ompi_request_functions = own;
}

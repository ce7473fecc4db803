#include "hosts/ompi/host.h"

#include <pthread.h>
#include <sched.h>

#define BATCH 64
/* A wait polls Sluice alone, and gives Open MPI's other components one turn in this many. */
#define OTHERS_EVERY 32

sluice_context *sl_ompi_context;
sluice_endpoint *sl_ompi_endpoint;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static unsigned users;

int sl_ompi_progress(void)
{
	struct sluice_completion done[BATCH];
	const int count = sluice_poll(sl_ompi_endpoint, done, BATCH, sizeof(*done));

	for (int i = 0; i < count; i++) {
		struct sl_ompi_handler *handler = done[i].context;

		handler->finish(handler, &done[i]);
	}
	return count;
}

void sl_ompi_advance(void)
{
	static unsigned turn;

	if (opal_using_threads() || ++turn % OTHERS_EVERY == 0)
		opal_progress();
	else if (!sl_ompi_progress() && opal_progress_yield_when_idle)
		sched_yield();
}

static int open_endpoint(void)
{
	const struct sluice_context_attr context = { .size = sizeof(context), .host = "ompi" };
	/* A session may end with no barrier, while its last messages are still unmatched. */
	const struct sluice_endpoint_attr endpoint = {
		.size = sizeof(endpoint),
		.flags = SLUICE_ENDPOINT_LINGER,
	};
	int status = sluice_context_open(&context, &sl_ompi_context);

	if (status)
		return status;
	status = sluice_endpoint_open(sl_ompi_context, &endpoint, &sl_ompi_endpoint);
	if (status)
		sluice_context_close(sl_ompi_context);
	else
		opal_progress_register(sl_ompi_progress);
	return status;
}

void sl_ompi_follow_threads(void)
{
	if (opal_using_threads())
		sluice_set_thread_safe(sl_ompi_endpoint);
}

int sl_ompi_open(void)
{
	int status;

	pthread_mutex_lock(&lock);
	status = users ? 0 : open_endpoint();
	users += !status;
	if (!status)
		sl_ompi_follow_threads();
	pthread_mutex_unlock(&lock);
	return sl_ompi_error(status);
}

int sl_ompi_close(void)
{
	int status;

	if (--users)
		return MPI_SUCCESS;
	opal_progress_unregister(sl_ompi_progress);
	status = sluice_endpoint_close(sl_ompi_endpoint);
	sluice_context_close(sl_ompi_context);
	return sl_ompi_error(status);
}

int sl_ompi_failure(int status)
{
	switch (-status) {
	case EMSGSIZE:
		return MPI_ERR_TRUNCATE;
	case ENOMEM:
	case ENOBUFS:
		return MPI_ERR_NO_MEM;
	case EFAULT:
		return MPI_ERR_BUFFER;
	case ENOKEY:
	case ERANGE:
	case EACCES:
		return MPI_ERR_RMA_RANGE;
#ifdef MPI_ERR_PROC_ABORTED
	case ECONNRESET:
		return MPI_ERR_PROC_ABORTED;
#endif
	default:
		return MPI_ERR_OTHER;
	}
}

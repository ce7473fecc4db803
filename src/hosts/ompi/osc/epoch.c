/* epoch.c: the epochs of an active target. They are told by messages on the window's communicator.
 */
#include "hosts/ompi/osc/osc.h"

enum tag {
	POSTED,
	COMPLETED
};

int sl_osc_barrier(struct sl_osc_window *window)
{
	const mca_coll_base_comm_coll_t *coll = window->comm->c_coll;

	return coll->coll_barrier(window->comm, coll->coll_barrier_module);
}

static int fence(int assertion, ompi_win_t *win)
{
	struct sl_osc_window *window = sl_osc_window(win);
	int error, met;

	if (window->epoch > SL_OSC_FENCE || SL_OMPI_LOAD(&window->locks))
		return MPI_ERR_RMA_SYNC;
	error = sl_osc_complete(window, SL_OSC_ALL);
	met = sl_osc_barrier(window);
	SL_OMPI_STORE(&window->epoch,
	              assertion & MPI_MODE_NOSUCCEED ? SL_OSC_NO_EPOCH : SL_OSC_FENCE);
	return error ? error : met;
}

static void drop_group(struct sl_osc_group *group)
{
	free(group->ranks);
	*group = (struct sl_osc_group){ 0 };
}

static int take_group(const ompi_win_t *win, ompi_group_t *given, struct sl_osc_group *group)
{
	const int count = ompi_group_size(given);
	int *ranks = calloc(2 * (size_t)count + 1, sizeof(*ranks)), error;

	if (!ranks)
		return MPI_ERR_NO_MEM;
	for (int i = 0; i < count; i++)
		ranks[count + i] = i;
	*group = (struct sl_osc_group){ ranks, count };
	error = ompi_group_translate_ranks(given, count, ranks + count, win->w_group, ranks);
	for (int i = 0; i < count && !error; i++)
		error = ranks[i] == MPI_UNDEFINED ? MPI_ERR_GROUP : MPI_SUCCESS;
	if (error)
		drop_group(group);
	return error;
}

/* Both go on past a rank that has died, so that the others are not left waiting. */
static int tell(const struct sl_osc_window *window, const struct sl_osc_group *group, enum tag tag)
{
	int error = MPI_SUCCESS;

	for (int i = 0; i < group->count; i++) {
		const int own = MCA_PML_CALL(send(NULL, 0, MPI_BYTE, group->ranks[i], tag,
		                                  MCA_PML_BASE_SEND_STANDARD, window->comm));

		error = error ? error : own;
	}
	return error;
}

static int hear(const struct sl_osc_window *window, const int *ranks, int count, enum tag tag)
{
	int error = MPI_SUCCESS;

	for (int i = 0; i < count; i++) {
		const int own = MCA_PML_CALL(
			recv(NULL, 0, MPI_BYTE, ranks[i], tag, window->comm, MPI_STATUS_IGNORE));

		error = error ? error : own;
	}
	return error;
}

static void set_rights(struct sl_osc_window *window, enum sl_osc_right right,
                       enum sl_osc_epoch epoch)
{
	for (int i = 0; i < window->started.count; i++)
		SL_OMPI_STORE(&window->targets[window->started.ranks[i]].right, right);
	SL_OMPI_STORE(&window->epoch, epoch);
}

static int start(ompi_group_t *group, int assertion, ompi_win_t *win)
{
	struct sl_osc_window *window = sl_osc_window(win);
	int error;

	if (window->epoch > SL_OSC_FENCE || SL_OMPI_LOAD(&window->locks))
		return MPI_ERR_RMA_SYNC;
	error = take_group(win, group, &window->started);
	if (error)
		return error;
	set_rights(window, SL_OSC_STARTED, SL_OSC_START);
	return assertion & MPI_MODE_NOCHECK
	               ? MPI_SUCCESS
	               : hear(window, window->started.ranks, window->started.count, POSTED);
}

static int complete(ompi_win_t *win)
{
	struct sl_osc_window *window = sl_osc_window(win);
	int error, told;

	if (window->epoch != SL_OSC_START)
		return MPI_ERR_RMA_SYNC;
	error = sl_osc_complete(window, SL_OSC_ALL);
	told = tell(window, &window->started, COMPLETED);
	set_rights(window, SL_OSC_NONE, SL_OSC_NO_EPOCH);
	drop_group(&window->started);
	return error ? error : told;
}

static int post(ompi_group_t *group, int assertion, ompi_win_t *win)
{
	struct sl_osc_window *window = sl_osc_window(win);
	const int error =
		window->posted.ranks ? MPI_ERR_RMA_SYNC : take_group(win, group, &window->posted);

	return error || assertion & MPI_MODE_NOCHECK ? error
	                                             : tell(window, &window->posted, POSTED);
}

static int wait_for_origins(ompi_win_t *win)
{
	struct sl_osc_window *window = sl_osc_window(win);
	int error;

	if (!window->posted.ranks)
		return MPI_ERR_RMA_SYNC;
	error = hear(window, window->posted.ranks, window->posted.count, COMPLETED);
	drop_group(&window->posted);
	return error;
}

/* The group shrinks from its end, by the origins that have been heard. */
static int test_origins(ompi_win_t *win, int *done)
{
	struct sl_osc_window *window = sl_osc_window(win);
	struct sl_osc_group *left = &window->posted;

	for (*done = true; left->count; left->count--) {
		const int *last = &left->ranks[left->count - 1];
		int error = MCA_PML_CALL(
			iprobe(*last, COMPLETED, window->comm, done, MPI_STATUS_IGNORE));

		if (error || !*done || (error = hear(window, last, 1, COMPLETED)))
			return error;
	}
	return wait_for_origins(win);
}

void sl_osc_offer_epochs(ompi_osc_base_module_t *module)
{
	module->osc_fence = fence;
	module->osc_start = start;
	module->osc_complete = complete;
	module->osc_post = post;
	module->osc_wait = wait_for_origins;
	module->osc_test = test_origins;
}

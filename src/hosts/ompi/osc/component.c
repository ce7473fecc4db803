/* component.c: how Open MPI selects the OSC, and a window's beginning and end. */
#include "hosts/ompi/osc/osc.h"
#include "ompi/mca/osc/base/base.h"
#include "ompi/mca/pml/base/base.h"
#include "ompi/runtime/mpiruntime.h"

/* Beside Sluice's PML it is above osc/sm and osc/rdma. Beside another it is the last resort. */
#define PRIORITY 110
#define LOW_PRIORITY 1

#if OMPI_MAJOR_VERSION >= 5
#define IS_ENDING (!ompi_instance_count)
#else
#define IS_ENDING (ompi_mpi_state >= OMPI_MPI_STATE_FINALIZE_PAST_COMM_SELF_DESTRUCT)
#endif

static bool opened;
static pthread_mutex_t opening = PTHREAD_MUTEX_INITIALIZER;

static int open_once(void)
{
	int error = MPI_SUCCESS;

	pthread_mutex_lock(&opening);
	if (!opened) {
		error = sl_ompi_open();
		opened = !error;
		sl_ompi_find_devices();
	}
	if (!error)
		sl_ompi_follow_threads();
	pthread_mutex_unlock(&opening);
	return error;
}

static void destroy(struct sl_osc_window *window)
{
	sl_osc_detach_all(window);
	if (window->memory)
		sluice_region_close(window->memory);
	if (window->control_region)
		sluice_region_close(window->control_region);
	if (window->comm)
		ompi_comm_free(&window->comm);
	pthread_mutex_destroy(&window->mutex);
	free(window->started.ranks);
	free(window->posted.ranks);
	free(window->targets);
	free(window->cards);
	free(window);
}

/* At its end Open MPI frees the windows that are left, in an order that may differ between ranks.
 * They have all met by then. */
static int free_window(ompi_win_t *win)
{
	struct sl_osc_window *window = sl_osc_window(win);
	int error, met;

	if (!window)
		return MPI_ERR_WIN;
	error = sl_osc_complete(window, SL_OSC_ALL);
	met = IS_ENDING ? MPI_SUCCESS : sl_osc_barrier(window);
	destroy(window);
	win->w_osc_module = NULL;
	return error ? error : met;
}

int sl_osc_register(void *base, size_t length, sluice_region **region)
{
	const bool on_device = sl_data_on_device((struct sl_ompi_data){ base, length, MPI_BYTE });

	if (!on_device || sl_ompi_shares_devices)
		return sl_ompi_error(sluice_region_register(
			sl_ompi_context, base, length, SL_OSC_MEMORY | (on_device ? SLUICE_GPU : 0),
			region));
	sluice_log(
		SLUICE_LOG_ERROR,
		"a window can lie in no GPU's memory but CUDA's or HIP's; make it in the host's");
	return MPI_ERR_BUFFER;
}

static int allocate(struct sl_osc_window *window, void **base, size_t size, opal_info_t *info,
                    uint64_t *near)
{
	size_t alignment = sizeof(max_align_t), slack;
	uintptr_t start;

#if OMPI_MAJOR_VERSION >= 5
	ompi_osc_base_set_memory_alignment(info, &alignment);
#endif
	slack = (size_t)sysconf(_SC_PAGESIZE) % alignment ? alignment : 0;
	*base = NULL;
	*near = !slack;
	if (!size)
		return MPI_SUCCESS;
	if (sluice_region_alloc(sl_ompi_context, size + slack, SL_OSC_MEMORY, &window->memory))
		return MPI_ERR_NO_MEM;
	start = (uintptr_t)sluice_region_base(window->memory);
	*base = (void *)(start + (alignment - start % alignment) % alignment);
	return MPI_SUCCESS;
}

static int open_regions(struct sl_osc_window *window, void **base, size_t size, opal_info_t *info,
                        int flavor, struct sl_osc_card *card)
{
	int error = open_once();

	if (!error)
		error = sl_ompi_error(sluice_endpoint_address(sl_ompi_endpoint, card->address));
	if (!error)
		error = sl_ompi_error(sluice_region_alloc(sl_ompi_context, sizeof(*window->control),
		                                          SL_OSC_RIGHTS, &window->control_region));
	if (error)
		return error;
	window->control = sluice_region_base(window->control_region);
	card->control =
		(struct sl_osc_extent){ (uintptr_t)window->control, sizeof(*window->control),
		                        sluice_region_key(window->control_region) };
	if (flavor == MPI_WIN_FLAVOR_ALLOCATE)
		error = allocate(window, base, size, info, &card->near);
	else if (size)
		error = sl_osc_register(*base, size, &window->memory);
	if (window->memory)
		card->memory = (struct sl_osc_extent){ (uintptr_t)*base, size,
			                               sluice_region_key(window->memory) };
	return error;
}

/* Every rank returns an error if any has one. */
static int exchange(struct sl_osc_window *window, const struct sl_osc_card *card)
{
	const mca_coll_base_comm_coll_t *coll = window->comm->c_coll;
	int error =
		coll->coll_allgather(card, sizeof(*card), MPI_BYTE, window->cards, sizeof(*card),
	                             MPI_BYTE, window->comm, coll->coll_allgather_module);

	window->near_for_host = true;
	for (int rank = 0; !error && rank < ompi_comm_size(window->comm); rank++) {
		error = window->cards[rank].error;
		window->near_for_host &= window->cards[rank].near != 0;
	}
	window->near = window->near_for_host && !sl_ompi_has_devices;
	return error;
}

static int select_window(ompi_win_t *win, void **base, size_t size, int unit,
                         ompi_communicator_t *comm, opal_info_t *info, int flavor, int *model)
{
	const size_t ranks = (size_t)ompi_comm_size(comm);
	struct sl_osc_window *window = calloc(1, sizeof(*window));
	struct sl_osc_card card = { .unit = unit };
	int error;

	if (!window)
		return MPI_ERR_NO_MEM;
	pthread_mutex_init(&window->mutex, NULL);
	window->cards = calloc(ranks, sizeof(*window->cards));
	window->targets = calloc(ranks, sizeof(*window->targets));
	/* Unlike a duplicate, this copies none of the program's attributes. */
	error = window->cards && window->targets ? ompi_comm_split(comm, 0, 0, &window->comm, false)
	                                         : MPI_ERR_NO_MEM;
	if (error) {
		window->comm = NULL;
	} else {
		window->dynamic = flavor == MPI_WIN_FLAVOR_DYNAMIC;
		card.error = open_regions(window, base, size, info, flavor, &card);
		error = exchange(window, &card);
	}
	if (error) {
		destroy(window);
		return error;
	}
	window->super.osc_free = free_window;
	sl_osc_offer_attaching(&window->super);
	sl_osc_offer_transfers(&window->super);
	sl_osc_offer_accumulates(&window->super);
	sl_osc_offer_epochs(&window->super);
	sl_osc_offer_locks(&window->super);
	win->w_osc_module = &window->super;
	*model = MPI_WIN_UNIFIED;
	return MPI_SUCCESS;
}

static int query(ompi_win_t *win, void **base, size_t size, int unit, ompi_communicator_t *comm,
                 opal_info_t *info, int flavor)
{
	if (flavor != MPI_WIN_FLAVOR_SHARED)
		return strcmp(mca_pml_base_selected_component.pmlm_version.mca_component_name,
		              "sluice")
		               ? LOW_PRIORITY
		               : PRIORITY;
	if (opal_list_get_size(&ompi_osc_base_framework.framework_components) == 1)
		sluice_log(SLUICE_LOG_ERROR,
		           "MPI_Win_allocate_shared needs Open MPI's own component; "
		           "leave out --mca osc, or give --mca osc sluice,sm");
	return -1;
}

static int init(bool progress_threads, bool threads)
{
	return OMPI_SUCCESS;
}

static int finalize(void)
{
	const bool was_open = opened;

	opened = false;
	return was_open ? sl_ompi_close() : OMPI_SUCCESS;
}

const ompi_osc_base_component_t sl_osc_component = {
	.osc_version = { OMPI_OSC_BASE_VERSION_3_0_0, SL_OMPI_COMPONENT },
	.osc_init = init,
	.osc_query = query,
	.osc_select = select_window,
	.osc_finalize = finalize,
};

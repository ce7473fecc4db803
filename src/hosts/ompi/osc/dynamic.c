/* dynamic.c: memory that is attached to a window after it has been made.
 *
 * Each rank keeps a table of it, sorted by address, in a region of its own. An origin reads the
 * table's version before each call, and the table again when that has changed.
 */
#include <sched.h>
#include <stdatomic.h>

#include "hosts/ompi/osc/osc.h"

#define FIRST_CAPACITY 128U
#define TABLES_MAX 24

struct sl_osc_attachments {
	sluice_region **regions; /* in the table's order */
	size_t count, capacity;
	/* Each is twice the last. An origin may still be reading an old one. */
	sluice_region *tables[TABLES_MAX];
	unsigned table_count;
};

struct sl_osc_attached {
	uint64_t version;
	size_t count;
	struct sl_osc_extent entries[];
};

/* The number of entries that start at or below `address`. */
static size_t count_up_to(const struct sl_osc_extent *entries, size_t count, uint64_t address)
{
	size_t low = 0;

	while (low < count) {
		const size_t middle = low + (count - low) / 2;

		if (entries[middle].address <= address)
			low = middle + 1;
		else
			count = middle;
	}
	return low;
}

/* The owner's side. */

static struct sl_osc_extent *table_of(const struct sl_osc_attachments *own)
{
	return sluice_region_base(own->tables[own->table_count - 1]);
}

static int make_room(struct sl_osc_window *window)
{
	struct sl_osc_attachments *own = window->attachments;
	sluice_region **regions, *table;
	size_t capacity;

	if (!own && !(own = window->attachments = calloc(1, sizeof(*own))))
		return MPI_ERR_NO_MEM;
	if (own->count < own->capacity)
		return MPI_SUCCESS;
	capacity = (size_t)FIRST_CAPACITY << own->table_count;
	regions = own->table_count < TABLES_MAX
	                  ? reallocarray(own->regions, capacity, sizeof(void *))
	                  : NULL;
	if (!regions)
		return MPI_ERR_NO_MEM;
	own->regions = regions;
	if (sluice_region_alloc(sl_ompi_context, capacity * sizeof(struct sl_osc_extent),
	                        SLUICE_REMOTE_READ, &table))
		return MPI_ERR_NO_MEM;
	if (own->count)
		memcpy(sluice_region_base(table), table_of(own),
		       own->count * sizeof(struct sl_osc_extent));
	own->tables[own->table_count++] = table;
	own->capacity = capacity;
	return MPI_SUCCESS;
}

static void step_version(struct sl_osc_window *window)
{
	atomic_thread_fence(memory_order_seq_cst);
	SL_OMPI_STORE(&window->control->version, window->control->version + 1);
	atomic_thread_fence(memory_order_seq_cst);
}

/* Inserts `entry` at `at`, or with no `region` takes out what is there. */
static void edit(struct sl_osc_window *window, size_t at, struct sl_osc_extent entry,
                 sluice_region *region)
{
	struct sl_osc_attachments *own = window->attachments;
	struct sl_osc_extent *table = table_of(own);
	const size_t from = region ? at : at + 1, to = region ? at + 1 : at,
		     moved = own->count - from;

	step_version(window);
	memmove(table + to, table + from, moved * sizeof(*table));
	memmove(own->regions + to, own->regions + from, moved * sizeof(void *));
	if (region) {
		table[at] = entry;
		own->regions[at] = region;
	}
	own->count = to + moved;
	window->control->table =
		(struct sl_osc_extent){ (uintptr_t)table, own->count * sizeof(*table),
		                        sluice_region_key(own->tables[own->table_count - 1]) };
	step_version(window);
}

static int attach(ompi_win_t *win, void *base, size_t length)
{
	struct sl_osc_window *window = sl_osc_window(win);
	sluice_region *region;
	int error;

	if (!window->dynamic)
		return MPI_ERR_RMA_FLAVOR;
	if (sl_osc_register(base, length, &region))
		return MPI_ERR_RMA_ATTACH;
	pthread_mutex_lock(&window->mutex);
	error = make_room(window);
	if (!error)
		edit(window,
		     count_up_to(table_of(window->attachments), window->attachments->count,
		                 (uintptr_t)base),
		     (struct sl_osc_extent){ (uintptr_t)base, length, sluice_region_key(region) },
		     region);
	pthread_mutex_unlock(&window->mutex);
	if (error)
		sluice_region_close(region);
	return error;
}

static int detach(ompi_win_t *win, const void *base)
{
	struct sl_osc_window *window = sl_osc_window(win);
	const struct sl_osc_attachments *own;
	sluice_region *region = NULL;
	size_t at;

	if (!window->dynamic)
		return MPI_ERR_RMA_FLAVOR;
	pthread_mutex_lock(&window->mutex);
	own = window->attachments;
	at = own && own->count ? count_up_to(table_of(own), own->count, (uintptr_t)base) : 0;
	if (at && table_of(own)[at - 1].address == (uintptr_t)base) {
		region = own->regions[at - 1];
		edit(window, at - 1, (struct sl_osc_extent){ 0 }, NULL);
	}
	pthread_mutex_unlock(&window->mutex);
	return region ? sl_ompi_error(sluice_region_close(region)) : MPI_ERR_BASE;
}

void sl_osc_detach_all(struct sl_osc_window *window)
{
	struct sl_osc_attachments *own = window->attachments;

	for (int rank = 0;
	     window->dynamic && window->targets && rank < ompi_comm_size(window->comm); rank++)
		free(window->targets[rank].attached);
	if (!own)
		return;
	while (own->count)
		sluice_region_close(own->regions[--own->count]);
	while (own->table_count)
		sluice_region_close(own->tables[--own->table_count]);
	free(own->regions);
	free(own);
}

void sl_osc_offer_attaching(ompi_osc_base_module_t *module)
{
	module->osc_win_attach = attach;
	module->osc_win_detach = detach;
}

/* The origin's side. */

static int fetch(const struct sl_osc_call *call, struct sl_osc_extent from, void *to)
{
	struct sl_osc_awaited awaited = SL_OSC_AWAITED;

	if (!from.length)
		return MPI_SUCCESS;
	return sl_osc_await(&awaited, sluice_get(sl_ompi_endpoint, call->peer,
	                                         &(struct iovec){ to, from.length }, 1,
	                                         from.address, from.key, 0, &awaited.handler));
}

static int fetch_control(const struct sl_osc_call *call, size_t offset, void *to, size_t length)
{
	const struct sl_osc_extent *control = &call->window->cards[call->rank].control;

	return fetch(call,
	             (struct sl_osc_extent){ control->address + offset, length, control->key }, to);
}

static int fetch_version(const struct sl_osc_call *call, uint64_t *version)
{
	return fetch_control(call, offsetof(struct sl_osc_control, version), version,
	                     sizeof(*version));
}

/* Whether the copy is of this version or a later one. With `copy`, it then is. */
static bool is_current(const struct sl_osc_call *call, uint64_t version,
                       struct sl_osc_attached *copy)
{
	struct sl_osc_target *target = call->target;
	bool current;

	pthread_mutex_lock(&call->window->mutex);
	current = target->attached && target->attached->version >= version;
	if (copy && !current) {
		free(target->attached);
		target->attached = copy;
		copy = NULL;
	}
	pthread_mutex_unlock(&call->window->mutex);
	free(copy);
	return current;
}

/* What is read between two readings of one even version is whole. `*version` becomes the last. */
static int copy_table(const struct sl_osc_call *call, uint64_t *version)
{
	const uint64_t first = *version;
	struct sl_osc_attached *copy;
	struct sl_osc_extent table;
	int error =
		fetch_control(call, offsetof(struct sl_osc_control, table), &table, sizeof(table));

	if (error || (error = fetch_version(call, version)) || *version != first || first % 2)
		return error;
	copy = table.length <= PTRDIFF_MAX ? malloc(sizeof(*copy) + table.length) : NULL;
	if (!copy)
		return MPI_ERR_NO_MEM;
	copy->version = first;
	copy->count = table.length / sizeof(*copy->entries);
	error = fetch(call, table, copy->entries);
	if (error || (error = fetch_version(call, version)) || *version != first)
		free(copy);
	else
		is_current(call, first, copy);
	return error;
}

/* Any version from the first that is read will do: the program can only know of what was attached
 * before that. */
int sl_osc_refresh(const struct sl_osc_call *call)
{
	uint64_t needed, version;
	int error = fetch_version(call, &needed);

	for (version = needed; !error && !is_current(call, needed - needed % 2, NULL);) {
		if (version % 2)
			sched_yield();
		error = copy_table(call, &version);
	}
	return error;
}

int sl_osc_locate(const struct sl_osc_call *call, uint64_t address, struct sl_osc_extent *found)
{
	const struct sl_osc_attached *copy;
	size_t at;

	pthread_mutex_lock(&call->window->mutex);
	copy = call->target->attached;
	/* Past the nearest entry only if that is empty, or lies inside another. */
	at = count_up_to(copy->entries, copy->count, address);
	while (at && address - copy->entries[at - 1].address >= copy->entries[at - 1].length)
		at--;
	if (at)
		*found = copy->entries[at - 1];
	pthread_mutex_unlock(&call->window->mutex);
	return at ? MPI_SUCCESS : MPI_ERR_RMA_RANGE;
}

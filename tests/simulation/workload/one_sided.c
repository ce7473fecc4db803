/* Puts, gets and atomics, checked against the target's memory itself. */
#include <errno.h>
#include <string.h>

#include "fabric/gpu.h"
#include "workload/workload.h"

#define CELLS 2
#define CELL_MAX 20000
#define SMALL_WINDOW 256
#define NARROW_START (UINT32_MAX - 2)

enum {
	OPEN,
	READ_ONLY,
	FLEETING,
	WINDOWS
};
enum word {
	ADDED,
	ADDED_NARROW,
	COMPARED,
	SWAPPED,
	WORDS
};

/* A part of the open window that one origin has to itself. */
struct cell {
	uint8_t *memory;
	uint8_t *expected; /* once the operations issued so far are done */
	uint16_t *owed; /* for each byte, the puts issued less those that an adapter has accepted */
	unsigned pending;
	struct access *unannounced; /* a put with data that the target has not seen */
	bool spoiled;               /* by an operation that failed */
};

struct sim_windows {
	struct {
		uint8_t *base;
		sluice_region *region;
		uint64_t key;
		bool allocated;
		uint64_t shift; /* from `base` to the address that peers name */
	} windows[WINDOWS];
	size_t cell_size;
	struct cell cells[SIM_PLAYERS_MAX][CELLS];
	uint8_t at_close[SMALL_WINDOW]; /* the fleeting window */
	struct sl_list atomics;         /* in the order of their issue */
};

struct access {
	struct sim_operation operation;
	unsigned origin;
	int expected_status;
	bool fleeting;
	struct sim_buffer *buffer;
	struct cell *cell;
	const uint8_t *expected; /* by a get */

	struct sl_list in_atomics;
	enum word word;
	uint64_t operand, compare, result;
	bool succeeded;
};

static uint64_t *words_of(const struct sim_windows *windows)
{
	return (uint64_t *)(void *)windows->windows[OPEN].base;
}

static bool can_count_packets(const struct sim_host *host)
{
	for (unsigned i = 0; i < host->adapter_count; i++)
		if (host->adapters[i].dead)
			return false;
	return !host->profile->keeps_no_count;
}

static void count_landing(struct sim_process *to, const uint8_t *start, uint32_t length)
{
	struct sim_windows *windows = sim_run.players[to->number].windows;
	size_t offset = windows ? (uintptr_t)start - (uintptr_t)windows->cells[0][0].memory : 0;
	size_t index = windows ? offset / windows->cell_size : SIZE_MAX;
	uint16_t *owed;

	if (index >= (size_t)CELLS * sim_run.count || !can_count_packets(to->host))
		return;
	owed = windows->cells[index / CELLS][index % CELLS].owed + offset % windows->cell_size;
	for (uint32_t i = 0; i < length; i++)
		sim_require(owed[i]--, "a put of rank %zu landed twice at rank %u", index / CELLS,
		            to->number);
}

static int open_on_gpu(struct sim_player *player, size_t length, uint32_t rights,
                       sluice_region **region)
{
	enum sl_gpu_kind kind = sim_one_in(5) ? SL_GPU_OPAQUE : SL_GPU_PLAIN;

	sim_tally(gpu_window);
	return sluice_region_register(player->rank.context,
	                              sim_gpu_alloc(sim_memory(length), length, kind), length,
	                              rights | SLUICE_GPU, region);
}

void sim_windows_open(struct sim_player *player)
{
	struct sim_windows *windows = player->windows = sim_memory(sizeof(*windows));
	size_t cell_size = windows->cell_size = SL_MIN(sim_run.longest, CELL_MAX);
	uint8_t *cells;

	for (unsigned i = 0; i < WINDOWS; i++) {
		size_t length =
			i == OPEN ? WORDS * 8 + cell_size * CELLS * sim_run.count : SMALL_WINDOW;
		uint32_t rights = SLUICE_REMOTE_READ | (i == READ_ONLY ? 0 : SLUICE_REMOTE_WRITE);
		sluice_region **region = &windows->windows[i].region;
		int error;

		/* Only a file of the node keeps its bytes for the checks, once the region has
		 * closed. */
		windows->windows[i].allocated = player->has_shm && sim_one_in(2);
		if (windows->windows[i].allocated)
			error = sluice_region_alloc(player->rank.context, length, rights, region);
		else if (sim_run.gpus && i != FLEETING && !sim_one_in(3))
			error = open_on_gpu(player, length, rights, region);
		else
			error = sluice_region_register(player->rank.context, sim_memory(length),
			                               length, rights, region);
		sim_require(!error, "rank %u cannot open a region: %s", player->number,
		            strerror(-error));
		windows->windows[i].base = sim_pointer((uintptr_t)sluice_region_base(*region));
		windows->windows[i].shift = (uintptr_t)sluice_region_base(*region) -
		                            (uintptr_t)windows->windows[i].base;
		windows->windows[i].key = sluice_region_key(windows->windows[i].region);
	}
	words_of(windows)[ADDED_NARROW] = NARROW_START;
	cells = (uint8_t *)(words_of(windows) + WORDS);
	for (unsigned i = 0; i < CELLS * sim_run.count; i++)
		windows->cells[i / CELLS][i % CELLS] =
			(struct cell){ .memory = cells + i * cell_size,
			               .expected = sim_memory(cell_size),
			               .owed = sim_memory(cell_size * sizeof(uint16_t)) };
	sim_fabric.on_accept = count_landing;
	sl_list_init(&windows->atomics);
}

static void close_window(struct sim_windows *windows, unsigned which)
{
	if (!windows->windows[which].region)
		return;
	sim_require(!sluice_region_close(windows->windows[which].region),
	            "a region cannot be closed");
	windows->windows[which].region = NULL;
	if (which == FLEETING)
		memcpy(windows->at_close, windows->windows[which].base, SMALL_WINDOW);
}

void sim_windows_close(struct sim_player *player)
{
	/* The context closes the rest. */
	if (player->windows && sim_one_in(2))
		close_window(player->windows, OPEN);
}

bool sim_in_closed_window(uint64_t address)
{
	sim_each_player (player)
		if (player->windows && !player->windows->windows[FLEETING].region &&
		    address - (uintptr_t)player->windows->windows[FLEETING].base < SMALL_WINDOW)
			return true;
	return false;
}

static void check_cell(const struct access *access, const char *when)
{
	const struct cell *cell = access->cell;

	sim_require(cell->spoiled ||
	                    !memcmp(cell->memory, cell->expected,
	                            sim_run.players[access->operation.peer].windows->cell_size),
	            "the target's memory is wrong when %s %u of rank %u %s", access->operation.what,
	            access->operation.number, access->origin, when);
}

/* Returns whether the operation took effect for sure. */
static bool judge_status(struct sim_player *player, const struct access *access, int status)
{
	const struct sim_operation *operation = &access->operation;
	const struct sim_windows *windows = sim_run.players[operation->peer].windows;

	if (access->expected_status) {
		sim_require(status, "rank %u: %s %u should have failed", player->number,
		            operation->what, operation->number);
		sim.tallies.bad_access += status == access->expected_status;
	}
	if (status &&
	    (status == access->expected_status ||
	     (status == -ENOKEY && access->fleeting && !windows->windows[FLEETING].region) ||
	     (status == -ENOMEM && sim_run.refusals) ||
	     (status == -ECOMM && !access->buffer && sim_run.adapter_atomics && !sim_run.calm)))
		return false;
	return sim_succeeded(player, operation, status);
}

static void completed(struct sim_player *player, struct sim_operation *operation,
                      const struct sluice_completion *completion)
{
	struct access *access = (struct access *)operation;
	struct cell *cell = access->cell;

	sim_require(!sl_list_empty(&operation->pending), "rank %u: %s %u has a completion too many",
	            player->number, operation->what, operation->number);
	sl_list_remove(&operation->pending);
	access->succeeded = judge_status(player, access, completion->status);
	if (cell && access->succeeded && sim_share_memory(player->number, operation->peer)) {
		bool allocated = sim_run.players[operation->peer].windows->windows[OPEN].allocated;

		sim.tallies.shm_access_allocated += allocated;
		sim.tallies.shm_access_registered += !allocated;
	}
	if (cell) {
		cell->spoiled |= !access->succeeded;
		if (!--cell->pending)
			check_cell(access, "completes");
		if (access->expected && !cell->spoiled)
			sim_require(
				!memcmp(sim_buffer_take(access->buffer, 0, access->buffer->length),
			                access->expected, access->buffer->length),
				"rank %u: get %u has wrong bytes", player->number,
				operation->number);
	}
	if (access->buffer)
		sim_buffer_wipe(access->buffer);
	sim_stir(&sim_run.players[operation->peer].rank.process);
}

void sim_put_landed(struct sim_player *player, const struct sluice_completion *completion)
{
	unsigned origin = sim_peer_number(player, completion->peer);
	struct cell *cell = &player->windows->cells[origin][completion->data % CELLS];
	const struct access *put = cell->unannounced;

	sim_require(put && completion->data / CELLS == put->operation.number &&
	                    completion->flags & SLUICE_DATA &&
	                    completion->length == put->buffer->length,
	            "rank %u is told twice, or wrongly, of a put by rank %u", player->number,
	            origin);
	check_cell(put, "is announced");
	cell->unannounced = NULL;
	sim_progress();
}

bool sim_puts_announced(const struct sim_player *player)
{
	for (unsigned i = 0; player->windows && i < CELLS * sim_run.count; i++) {
		const struct cell *cell = &player->windows->cells[i / CELLS][i % CELLS];

		if (cell->unannounced && !cell->spoiled && !sim_severed(i / CELLS, player->number))
			return false;
	}
	return true;
}

unsigned sim_accesses_pending(const struct sim_player *player)
{
	unsigned count = 0;

	sim_each_player (origin) {
		if (origin == player || origin->state >= SIM_CLOSING)
			continue;
		sl_list_each (node, &origin->sends) {
			const struct sim_operation *operation =
				SL_OWNER(node, struct sim_operation, pending);

			count += operation->complete == completed &&
			         operation->peer == player->number;
		}
	}
	return count;
}

static struct access *new_access(const struct sim_player *player, const char *what, unsigned target)
{
	struct access *access = sim_memory(sizeof(*access));

	access->operation.complete = completed;
	access->origin = player->number;
	sim_operation_init(&access->operation, what, target);
	return access;
}

static bool issued(struct sim_player *player, struct access *access, int result)
{
	if (!sim_accepted(player, &access->operation, result))
		return false;
	sl_list_append(&player->sends, &access->operation.pending);
	return true;
}

static int transfer(struct sim_player *player, struct access *access, bool is_put, uint64_t address,
                    uint64_t key, uint64_t data, uint32_t flags)
{
	sluice_peer peer = sim_peer(player, access->operation.peer);
	struct sim_buffer *buffer = access->buffer;
	struct iovec iov[SLUICE_IOV_MAX];

	flags |= sim_buffer_lend(buffer, sim_run.gpus, iov);
	sim_trace(is_put ? "rank %lu: operation %lu puts %lu bytes to rank %lu"
	                 : "rank %lu: operation %lu gets %lu bytes from rank %lu",
	          player->number, access->operation.number, buffer->length, access->operation.peer);
	if (is_put)
		return sluice_put(player->rank.endpoint, peer, iov, buffer->count, address, key,
		                  data, flags, access);
	return sluice_get(player->rank.endpoint, peer, iov, buffer->count, address, key, flags,
	                  access);
}

static void access_cell(struct sim_player *player, unsigned target, bool is_put)
{
	struct sim_windows *windows = sim_run.players[target].windows;
	unsigned index = sim_below(CELLS);
	struct cell *cell = &windows->cells[player->number][index];
	size_t length = sim_spread(windows->cell_size),
	       offset = sim_spread(windows->cell_size - length);
	struct access *access = new_access(player, is_put ? "put" : "get", target);
	uint8_t *payload = sim_payload(length, false);
	uint32_t flags = is_put && sim_one_in(4) ? SLUICE_DATA : 0;

	if (cell->unannounced)
		return;
	if (cell->pending) {
		sim_tally(fenced);
		if (sim_one_in(2) ||
		    sluice_fence(player->rank.endpoint,
		                 sim_one_in(2) ? sim_peer(player, target) : SLUICE_ANY_PEER))
			flags |= SLUICE_FENCE;
	}
	if (is_put && length <= SLUICE_INJECT_MAX && sim_one_in(3))
		flags |= SLUICE_COPY;
	for (size_t i = 0; is_put && i < length; i++)
		cell->owed[offset + i]++;
	access->cell = cell;
	access->buffer = sim_buffer_new(length, sim_piece_count(), is_put ? payload : NULL);
	if (!issued(player, access,
	            transfer(player, access, is_put,
	                     (uintptr_t)cell->memory + windows->windows[OPEN].shift + offset,
	                     windows->windows[OPEN].key,
	                     (uint64_t)access->operation.number * CELLS + index, flags)))
		return;
	cell->pending++;
	if (is_put)
		memcpy(cell->expected + offset, payload, length);
	else
		access->expected = memcpy(payload, cell->expected + offset, length);
	if (flags & SLUICE_COPY)
		sim_buffer_wipe(access->buffer);
	if (flags & SLUICE_DATA)
		cell->unannounced = access;
	sim.tallies.put += is_put;
	sim.tallies.get += !is_put;
	sim.tallies.put_with_data += !!(flags & SLUICE_DATA);
}

static void update_word(struct sim_player *player, unsigned target, bool misaligned)
{
	static const uint32_t ops[] = { SLUICE_OP_ADD, SLUICE_OP_ADD, SLUICE_OP_COMPARE_SWAP,
		                        SLUICE_OP_SWAP };
	struct sim_windows *windows = sim_run.players[target].windows;
	struct access *access = new_access(player, "atomic", target);
	enum word word = access->word = sim_below(WORDS);
	uint64_t compare = access->compare = words_of(windows)[COMPARED] + sim_below(2);
	uint64_t operand = access->operand = word == SWAPPED    ? sim_random()
	                                     : word == COMPARED ? compare + 1
	                                                        : 1;
	struct sluice_atomic atomic = {
		.size = sizeof(atomic),
		.op = ops[word],
		.type = word == ADDED_NARROW ? SLUICE_UINT32 : SLUICE_UINT64,
		.count = 1,
		.address = (uintptr_t)&words_of(windows)[word] + windows->windows[OPEN].shift +
		           misaligned,
		.key = windows->windows[OPEN].key,
		.operand = &operand,
		.compare = &compare,
		.result = &access->result,
	};

	if (!sluice_atomic_max_count(player->rank.context, atomic.op, atomic.type))
		return;
	access->expected_status = misaligned ? -EINVAL : 0;
	sim_trace("rank %lu: operation %lu updates word %lu of rank %lu", player->number,
	          access->operation.number, word, target);
	if (!issued(player, access,
	            sluice_atomic(player->rank.endpoint, sim_peer(player, target), &atomic, 0,
	                          access)) ||
	    misaligned)
		return;
	sim_tally(atomic);
	sl_list_append(&windows->atomics, &access->in_atomics);
}

/* An access that must fail, or one that races the closing of its window. */
static void trespass(struct sim_player *player, unsigned target)
{
	const struct sim_windows *windows = sim_run.players[target].windows;
	int status = -(int)sim_pick(ENOKEY, ERANGE, EACCES, 0, 0, 0);
	unsigned which = status ? READ_ONLY : FLEETING;
	bool is_put = status == -EACCES || sim_one_in(2);
	struct access *access = new_access(player, "stray access", target);

	access->expected_status = status;
	access->fleeting = !status;
	access->buffer = sim_buffer_new(16, 1, sim_payload(16, false));
	issued(player, access,
	       transfer(player, access, is_put && status != -ERANGE,
	                (uintptr_t)windows->windows[which].base + windows->windows[which].shift +
	                        (status == -ERANGE ? SMALL_WINDOW - 15 : 0),
	                windows->windows[which].key ^
	                        (status == -ENOKEY ? UINT64_C(0x55) << 8 * sim_below(8) : 0),
	                0, 0));
}

static void flush(struct sim_player *player, unsigned target)
{
	int result =
		sluice_flush(player->rank.endpoint, sim_peer(player, target), (int)sim_pick(0, 5));
	const struct sim_windows *windows = sim_run.players[target].windows;

	sim_require(!result || result == -ETIMEDOUT, "rank %u cannot flush: %s", player->number,
	            strerror(-result));
	if (result)
		return;
	while (sim_poll(player))
		continue;
	for (unsigned i = 0; i < CELLS; i++)
		sim_require(!windows->cells[player->number][i].pending,
		            "rank %u: a flush returned early", player->number);
}

void sim_one_sided(struct sim_player *player, unsigned target)
{
	unsigned choice = sim_below(32);

	if (choice < 16)
		access_cell(player, target, choice < 10);
	else if (choice < 26)
		update_word(player, target, sim_one_in(16));
	else if (choice < 30)
		trespass(player, target);
	else if (choice < 31)
		flush(player, target);
	else
		close_window(player->windows, FLEETING);
}

/* Every update that succeeded was applied once, and every other at most once. */
static void check_word(const struct sim_player *player, enum word word)
{
	uint64_t value = words_of(player->windows)[word], applied = 0, unknown = 0, balance = value;
	uint32_t start = word == ADDED_NARROW ? NARROW_START : 0;
	uint32_t next[SIM_PLAYERS_MAX] = { 0 };
	bool *seen = sim_memory(sim_run.tick);

	sl_list_each (node, &player->windows->atomics) {
		const struct access *access = SL_OWNER(node, struct access, in_atomics);
		uint32_t turn = (uint32_t)access->result - start;

		if (access->word != word)
			continue;
		unknown += !access->succeeded;
		balance += access->result - access->operand;
		if (!access->succeeded || word == SWAPPED ||
		    (word == COMPARED && access->result != access->compare))
			continue;
		sim_require(turn < sim_run.tick && !seen[turn] && turn >= next[access->origin],
		            "atomic %u of rank %u fetched %#jx: repeated, or out of order",
		            access->operation.number, access->origin, (uintmax_t)access->result);
		seen[turn] = true;
		next[access->origin] = turn + 1;
		applied++;
	}
	sim_require(word == SWAPPED
	                    ? unknown || !balance
	                    : value <= UINT32_MAX && (uint32_t)(value - start) - applied <= unknown,
	            "word %d of rank %u is %#jx after %ju updates, and %ju that may have happened",
	            word, player->number, (uintmax_t)value, (uintmax_t)applied, (uintmax_t)unknown);
}

void sim_check_windows(const struct sim_player *player)
{
	static const uint8_t zeros[SMALL_WINDOW];
	const struct sim_windows *windows = player->windows;

	if (!windows)
		return;
	for (enum word word = 0; word < WORDS; word++)
		check_word(player, word);
	for (unsigned i = 0; i < CELLS * sim_run.count; i++) {
		const struct cell *cell = &windows->cells[i / CELLS][i % CELLS];

		sim_require(cell->spoiled || cell->pending ||
		                    !memcmp(cell->memory, cell->expected, windows->cell_size),
		            "a put of rank %u landed at rank %u after its completion", i / CELLS,
		            player->number);
	}
	sim_require(!memcmp(windows->windows[READ_ONLY].base, zeros, SMALL_WINDOW),
	            "a read-only region was written");
	sim_require(windows->windows[FLEETING].region || !memcmp(windows->windows[FLEETING].base,
	                                                         windows->at_close, SMALL_WINDOW),
	            "a region was written after it was closed");
}

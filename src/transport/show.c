/* show.c: fills in the board.
 *
 * The data path keeps no times. A wait's age counts from the first board that had it, and its
 * request's `shown` tells it from a later one in the same record.
 */
#include <stdio.h>
#include <unistd.h>

#include "base/checksum.h"
#include "base/notify.h"
#include "link/account.h"
#include "transport/endpoint.h"

#define TICKS_PER_BOARD 2
/* The requests that one board looks through. An endpoint that stands still has time to spare. */
#define SEARCH_WHILE_MOVING 1024U
#define SEARCH_WHILE_STILL 32768U

/* SL_BOARD_KINDS for a request that is no wait. */
static enum sl_board_kind kind_of(const struct sl_request *request)
{
	switch (request ? request->state : SL_REQUEST_IDLE) {
	case SL_REQUEST_IDLE:
	case SL_REQUEST_CLAIMED:
		return SL_BOARD_KINDS;
	case SL_REQUEST_UNEXPECTED:
		return SL_BOARD_MESSAGE;
	case SL_REQUEST_POSTED:
		return request->traits & SL_TRAIT_MULTI ? SL_BOARD_KINDS : SL_BOARD_RECEIVE;
	default:
		if (request->traits & SL_TRAIT_INTERNAL)
			return SL_BOARD_KINDS;
		if (request->done.flags & (SLUICE_RMA | SLUICE_ATOMIC))
			return SL_BOARD_ONE_SIDED;
		return request->done.flags & SLUICE_SEND ? SL_BOARD_SEND : SL_BOARD_ARRIVAL;
	}
}

static void describe_wait(const struct sl_link *link, const struct sl_request *request,
                          struct sl_board_wait *wait)
{
	const struct sl_peer *peer = request->done.peer < link->table.count
	                                     ? link->table.peers[request->done.peer]
	                                     : NULL;
	const char *obstacle = NULL;

	wait->kind = kind_of(request);
	wait->who =
		peer ? sl_account_party(link, peer) : (struct sl_board_party){ .rank = SL_NO_RANK };
	wait->tag = request->done.tag;
	wait->ignore = wait->kind == SL_BOARD_RECEIVE ? request->posted.ignore : 0;
	wait->length = wait->kind == SL_BOARD_RECEIVE ? request->buffer.length
	                                              : request->done.message_length;
	wait->untagged = !(request->done.flags & SLUICE_TAGGED);
	if (peer && wait->kind == SL_BOARD_SEND)
		obstacle = sl_connection_send_obstacle(link, peer);
	obstacle = obstacle ? obstacle : "";
	snprintf(wait->obstacle, sizeof(wait->obstacle), "%.*s", (int)strcspn(obstacle, ":"),
	         obstacle);
}

static bool make_room(struct sl_show *show, const struct sl_env *env)
{
	size_t used = show->board.wait_count * sizeof(*show->waits);
	struct sl_board_wait *waits;

	if (show->board.wait_count < show->wait_capacity)
		return true;
	waits = sl_grow(env, show->waits, used, 2 * used + sizeof(*waits));
	if (waits) {
		show->waits = waits;
		show->wait_capacity = 2 * show->wait_capacity + 1;
	}
	return waits;
}

static void keep_waits(sluice_endpoint *endpoint, uint32_t counts[SL_BOARD_KINDS])
{
	struct sl_show *show = &endpoint->show;
	uint32_t kept = 0;

	for (uint32_t i = 0; i < show->board.wait_count; i++) {
		struct sl_request *request =
			sl_request_by_id(&endpoint->requests, show->waits[i].request);

		if (kind_of(request) == show->waits[i].kind && request->shown) {
			counts[show->waits[i].kind]++;
			show->waits[kept++] = show->waits[i];
		} else if (request) {
			request->shown = false;
		}
	}
	show->board.wait_count = kept;
}

static void find_waits(sluice_endpoint *endpoint, uint32_t search)
{
	struct sl_show *show = &endpoint->show;
	struct sl_board *board = &show->board;
	uint32_t counts[SL_BOARD_KINDS] = { 0 }, total = endpoint->requests.total;

	keep_waits(endpoint, counts);
	for (unsigned kind = 0; kind < SL_BOARD_KINDS; kind++)
		if (counts[kind] < SL_BOARD_WAITS_OF_A_KIND)
			board->full_kinds &= ~(1U << kind);
	for (search = SL_MIN(search, total); search; search--) {
		uint32_t id = show->next_request < total ? show->next_request : 0;
		struct sl_request *request = sl_request_by_id(&endpoint->requests, id);
		enum sl_board_kind kind = kind_of(request);

		show->next_request = id + 1;
		if (kind == SL_BOARD_KINDS || request->shown)
			continue;
		if (counts[kind] == SL_BOARD_WAITS_OF_A_KIND ||
		    !make_room(show, endpoint->link.env)) {
			board->full_kinds |= 1U << kind;
			continue;
		}
		counts[kind]++;
		request->shown = true;
		show->waits[board->wait_count++] =
			(struct sl_board_wait){ .since = board->written_at, .request = id };
	}
	for (struct sl_board_wait *wait = show->waits; wait < show->waits + board->wait_count;
	     wait++)
		describe_wait(&endpoint->link, sl_request_by_id(&endpoint->requests, wait->request),
		              wait);
}

static uint64_t rate(uint64_t amount, uint64_t time)
{
	return time ? (uint64_t)((double)amount * SL_SECOND / (double)time) : 0;
}

/* Returns whether anything has moved since the last board. */
static bool take_counts(sluice_endpoint *endpoint, uint64_t elapsed)
{
	const struct sl_link *link = &endpoint->link;
	const uint64_t *succeeded = endpoint->requests.succeeded;
	struct sl_board *board = &endpoint->show.board;
	uint64_t operations =
		succeeded[SL_COUNT_SEND] + succeeded[SL_COUNT_READ] + succeeded[SL_COUNT_WRITE];
	uint64_t before = endpoint->show.mark;

	endpoint->show.mark = operations + succeeded[SL_COUNT_RECV];
	board->operation_rate = rate(operations - board->operations, elapsed);
	board->operations = operations;
	board->unexpected = endpoint->unexpected.count;
	board->stats = link->stats;
	for (unsigned rail = 0; rail < SL_MAX_RAILS; rail++) {
		memcpy(board->devices[rail].name, link->devices[rail], sizeof(link->devices[rail]));
		board->devices[rail].rate =
			rate(link->bytes_sent[rail] - board->devices[rail].bytes, elapsed);
		board->devices[rail].bytes = link->bytes_sent[rail];
		endpoint->show.mark += link->bytes_sent[rail];
	}
	return endpoint->show.mark != before;
}

static void write_board(sluice_endpoint *endpoint)
{
	const struct sl_link *link = &endpoint->link;
	struct sl_show *show = &endpoint->show;
	uint32_t most = SL_MIN(link->resident, SL_BOARD_PEERS);
	struct sl_board *board = sl_alloc(link->env, sl_board_size(most, show->board.wait_count));
	struct sl_board_peer *peers;
	size_t size;

	if (!board)
		return;
	*board = show->board;
	peers = (struct sl_board_peer *)(board + 1);
	board->peer_count = sl_account_peers(link, peers, most);
	board->peers_left_out = link->resident - board->peer_count;
	if (board->wait_count)
		memcpy(peers + board->peer_count, show->waits,
		       board->wait_count * sizeof(*show->waits));
	size = sl_board_size(board->peer_count, board->wait_count);
	board->checksum = sl_crc32c(0, &board->format, size - sizeof(board->checksum));
	link->env->system->board_write(link->env->system, show->fd, board, size);
	sl_free(link->env, board);
}

/* A caller that sleeps in a wait is as good as inside. */
static uint64_t last_call(const sluice_endpoint *endpoint, uint64_t now)
{
	if (!endpoint->link.borrowed || sl_gate_has(&endpoint->gate, SL_GATE_ARMED))
		return now;
	return SL_MAX(endpoint->serving.called_at, endpoint->show.board.called_at);
}

static void update(sluice_endpoint *endpoint)
{
	struct sl_board *board = &endpoint->show.board;
	uint64_t now = sl_now(endpoint->link.env);
	bool moving = take_counts(endpoint, now - board->written_at);

	board->written_at = now;
	board->moved_at = moving ? now : board->moved_at;
	board->called_at = last_call(endpoint, now);
	find_waits(endpoint, moving ? SEARCH_WHILE_MOVING : SEARCH_WHILE_STILL);
	write_board(endpoint);
}

void sl_show_open(sluice_endpoint *endpoint)
{
	const struct sl_env *env = endpoint->link.env;
	struct sl_show *show = &endpoint->show;

	if (!env->system->board_open || (show->fd = env->system->board_open(env->system)) < 0)
		return;
	show->board = (struct sl_board){ .format = SL_BOARD_FORMAT,
		                         .release = PACKAGE_VERSION,
		                         .who = sl_account_party(&endpoint->link, NULL),
		                         .job = sl_job_of(env),
		                         .pid = getpid(),
		                         .usual_ignore = endpoint->matchers[0].masks[0],
		                         .libraries = sl_describe_process().libraries,
		                         .moved_at = sl_now(env) };
	memcpy(show->board.host, env->host, sizeof(env->host));
	update(endpoint);
}

void sl_show_close(sluice_endpoint *endpoint)
{
	const struct sl_env *env = &endpoint->context->env;

	env->system->close(env->system, endpoint->show.fd);
	sl_free(env, endpoint->show.waits);
}

void sl_show_tick(sluice_endpoint *endpoint)
{
	if (endpoint->link.ticks - endpoint->show.tick < TICKS_PER_BOARD)
		return;
	endpoint->show.tick = endpoint->link.ticks;
	sl_account_report(&endpoint->link);
	if (endpoint->show.fd >= 0)
		update(endpoint);
}

/* describe.c: from a board to JSON. The endpoints of one process are summed. */
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "../common/tool.h"
#include "base/notify.h"
#include "top.h"

/* A process that writes no board for so many seconds is frozen, or stuck inside a call. */
#define SILENCE 5

#define TEXT(array) text_of(array, sizeof(array))

static json_t *text_of(const char *bytes, size_t size)
{
	char *text = sl_format("%.*s", (int)size, bytes);
	json_t *value = sl_text_value(*text ? text : NULL);

	free(text);
	return value;
}

static double between(uint64_t start, uint64_t end)
{
	return end > start ? round((double)(end - start) / SL_MILLISECOND) / 1000 : 0;
}

static json_t *id_of(uint64_t endpoint)
{
	return json_sprintf("%016" PRIx64, endpoint);
}

static json_t *rank_of(int32_t rank)
{
	return rank < 0 ? json_null() : json_integer(rank);
}

static json_t *party_of(const struct sl_board_party *who)
{
	return json_pack("{so so so}", "rank", rank_of(who->rank), "name", TEXT(who->name),
	                 "endpoint", id_of(who->endpoint));
}

static json_t *peer_of(const struct sl_board *board, const struct sl_board_peer *peer)
{
	static const char *const ways[SL_BOARD_WAYS] = { "ring",       "channel", "datagrams",
		                                         "connecting", "unused",  "self",
		                                         "paused",     "closed",  "lost" };
	json_t *value = party_of(&peer->who), *devices = sl_member(value, "devices", json_array());

	for (unsigned i = 0; i < SL_BOARD_DEVICES; i++)
		if (peer->devices >> i & 1)
			json_array_append_new(devices, TEXT(board->devices[i].name));
	json_object_set_new(value, "path",
	                    sl_text_value(peer->way < SL_BOARD_WAYS ? ways[peer->way] : NULL));
	json_object_set_new(value, "undelivered", json_boolean(peer->undelivered));
	sl_add_to(value, "sent", (json_int_t)peer->traffic.sent);
	sl_add_to(value, "fetched", (json_int_t)peer->traffic.fetched);
	return value;
}

/* Where an MPI keeps its own tag and its communicator, and how it marks what is not the user's. */
struct layout {
	unsigned tag_bits, communicator_at, communicator_bits;
	uint64_t collective;      /* any of these bits */
	uint64_t acknowledgement; /* the receive by which a synchronous send awaits its match */
};

static const struct layout *layout_of(const struct sl_board *board)
{
	static const struct layout pml = { 31, 32, 32, UINT64_C(1) << 31, 0 },
				   mtl = { 31, 34, 30, UINT64_C(1) << 31, UINT64_C(1) << 33 },
				   mpich = { 31, 32, 19, UINT64_C(1) << 31, UINT64_C(1) << 51 },
				   intel = { 20, 21, 19, UINT64_C(1) << 20, UINT64_C(1) << 60 };

	if (!strncmp(board->host, "ompi", sizeof(board->host)))
		return &pml;
	if (strncmp(board->host, "libfabric", sizeof(board->host)) != 0 ||
	    !(board->libraries & SL_LIBRARY_MPI))
		return NULL;
	if (board->libraries & SL_LIBRARY_OPEN_MPI)
		return &mtl;
	/* Only Intel MPI has the marks of its protocol this high. */
	return board->usual_ignore >> 61 ? &intel : &mpich;
}

static json_int_t bits_of(uint64_t word, unsigned at, unsigned count)
{
	return (json_int_t)(word >> at & ((UINT64_C(1) << count) - 1));
}

static void add_tag(json_t *value, const struct layout *layout, const struct sl_board_wait *wait)
{
	bool any;

	json_object_set_new(value, "match_bits", json_sprintf("0x%" PRIx64, wait->tag));
	json_object_set_new(value, "ignore_bits", json_sprintf("0x%" PRIx64, wait->ignore));
	if (!layout) {
		if (!wait->ignore && wait->tag <= INT64_MAX)
			sl_add_to(value, "tag", (json_int_t)wait->tag);
		return;
	}
	any = bits_of(wait->ignore, 0, layout->tag_bits);
	sl_add_to(value, "communicator",
	          bits_of(wait->tag, layout->communicator_at, layout->communicator_bits));
	if (wait->tag & layout->collective)
		json_object_set_new(value, "collective", json_true());
	else
		json_object_set_new(value, "tag",
		                    any ? json_string("any")
		                        : json_integer(bits_of(wait->tag, 0, layout->tag_bits)));
	if (wait->kind == SL_BOARD_RECEIVE && wait->tag & layout->acknowledgement) {
		json_object_set_new(value, "kind", json_string("send"));
		json_object_set_new(value, "obstacle", json_string("a match"));
		json_object_del(value, "bytes");
	}
}

static json_t *wait_of(const struct sl_board *board, const struct sl_board_wait *wait, uint64_t now)
{
	static const char *const kinds[SL_BOARD_KINDS] = { "receive", "arrival", "send",
		                                           "one-sided", "message" };
	json_t *value = json_pack("{ss? so sf sI so}", "kind",
	                          wait->kind < SL_BOARD_KINDS ? kinds[wait->kind] : NULL, "peer",
	                          wait->who.endpoint ? party_of(&wait->who) : json_null(),
	                          "seconds", between(wait->since, now), "bytes",
	                          (json_int_t)wait->length, "obstacle", TEXT(wait->obstacle));

	if (!wait->untagged)
		add_tag(value, layout_of(board), wait);
	return value;
}

static void keep_least(json_t *process, const char *key, double seconds)
{
	if (!json_object_get(process, key) || seconds < sl_real_in(process, key))
		json_object_set_new(process, key, json_real(seconds));
}

/* `activity` is what the last board showed, and stays so while a process is stopped. */
static void add_state(json_t *process, const struct sl_board *board, bool stopped, uint64_t now)
{
	const char *activity = "running", *state;
	double silent;

	keep_least(process, "silent_seconds", between(board->written_at, now));
	keep_least(process, "still_seconds", between(board->moved_at, now));
	keep_least(process, "away_seconds", between(board->called_at, now));
	silent = sl_real_in(process, "silent_seconds");
	if (sl_real_in(process, "still_seconds") - silent >= SL_TOP_PATIENCE)
		activity = sl_real_in(process, "away_seconds") - silent >= SL_TOP_PATIENCE / 2
		                   ? "computing"
		                   : "waiting";
	state = stopped ? "stopped" : silent >= SILENCE ? "silent" : activity;
	json_object_set_new(process, "state", json_string(state));
	json_object_set_new(process, "activity", json_string(activity));
}

static void add_counts(json_t *process, const struct sl_board *board, bool current)
{
	json_t *devices = sl_member(process, "devices", json_object());
	json_t *counters = sl_member(process, "counters", json_object());

	sl_add_to(process, "operations", (json_int_t)board->operations);
	sl_add_to(process, "operation_rate", current ? (json_int_t)board->operation_rate : 0);
	sl_add_to(process, "unmatched_messages", board->unexpected);
	sl_add_to(process, "peers_left_out", board->peers_left_out);
	json_object_set_new(process, "more_waits",
	                    json_boolean(board->full_kinds || sl_flag_in(process, "more_waits")));
	for (unsigned i = 0; i < SL_BOARD_DEVICES; i++) {
		json_t *name = TEXT(board->devices[i].name), *device;

		if (json_is_string(name)) {
			device = sl_member(devices, json_string_value(name), json_object());
			sl_add_to(device, "bytes", (json_int_t)board->devices[i].bytes);
			sl_add_to(device, "rate", current ? (json_int_t)board->devices[i].rate : 0);
		}
		json_decref(name);
	}
	for (size_t i = 0; i < SL_LENGTH(sl_statistic_names); i++)
		sl_add_to(counters, sl_statistic_names[i],
		          (json_int_t)((const uint64_t *)&board->stats)[i]);
}

void sl_describe_board(json_t *process, const struct sl_board *board, bool stopped)
{
	const struct sl_board_peer *peers = (const struct sl_board_peer *)(board + 1);
	const struct sl_board_wait *waits =
		(const struct sl_board_wait *)(peers + board->peer_count);
	const uint64_t now = sl_linux.now(&sl_linux);
	json_t *list;

	sl_member(process, "job", TEXT(board->job.id));
	sl_member(process, "rank", rank_of(board->who.rank));
	sl_member(process, "name", TEXT(board->who.name));
	sl_member(process, "release", TEXT(board->release));
	sl_member(process, "host", TEXT(board->host));
	add_state(process, board, stopped, now);
	add_counts(process, board, !stopped && between(board->written_at, now) < SILENCE);
	json_array_append_new(sl_member(process, "endpoints", json_array()),
	                      id_of(board->who.endpoint));
	list = sl_member(process, "peers", json_array());
	for (uint32_t i = 0; i < board->peer_count; i++)
		json_array_append_new(list, peer_of(board, &peers[i]));
	list = sl_member(process, "waits", json_array());
	for (uint32_t i = 0; i < board->wait_count; i++)
		json_array_append_new(list, wait_of(board, &waits[i], now));
}

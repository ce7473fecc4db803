/* waits.c: the graph of who waits for whom, and its cycles.
 *
 * A process waits for another if it stands still inside Sluice, and an old operation of its own
 * needs that one. Sluice cannot tell on which of its operations a process is blocked, so a cycle is
 * a deadlock for certain only if it is closed: nothing leads out of it to a process that may move.
 */
#include <stdlib.h>
#include <string.h>

#include "../common/tool.h"
#include "top.h"

#define NOBODY SIZE_MAX

struct vertex {
	size_t *edges, edge_count;
	bool may_move;
	/* Of the search. */
	size_t next_edge, parent, visit;
	bool seen, on_path, in_cycle;
};

struct graph {
	json_t *processes;
	json_t *owners; /* one more than the index of each endpoint's process */
	struct vertex *vertices;
	size_t count;
};

static size_t owner_of(const struct graph *graph, const json_t *party)
{
	return (size_t)sl_integer_in(graph->owners, sl_text_in(party, "endpoint")) - 1;
}

/* A peer that has never answered has told us nothing of itself, but we may have its board. */
static void identify(const struct graph *graph, json_t *party)
{
	const json_t *owner = json_array_get(graph->processes, owner_of(graph, party));

	json_object_set(party, "rank", json_object_get(owner, "rank"));
	json_object_set(party, "name", json_object_get(owner, "name"));
}

static json_t *record_of(json_t *process, const json_t *party)
{
	sl_each (peer, json_object_get(process, "peers"))
		if (sl_has_text(peer, "endpoint", sl_text_in(party, "endpoint")))
			return peer;
	return NULL;
}

static const char *state_of(const struct graph *graph, json_t *process, const json_t *party)
{
	const json_t *owner = json_array_get(graph->processes, owner_of(graph, party));
	const char *path = sl_text_in(record_of(process, party), "path");

	if (owner)
		return sl_text_in(owner, "state");
	return !strcmp(path, "closed") || !strcmp(path, "lost") || !strcmp(path, "paused")
	               ? path
	               : "elsewhere";
}

/* Whether only a call by the peer's program can end it, and not the network or a signal. */
static bool needs_a_call(const struct graph *graph, json_t *process, const json_t *wait)
{
	json_t *owner =
		json_array_get(graph->processes, owner_of(graph, json_object_get(wait, "peer")));
	const char *obstacle = sl_text_in(wait, "obstacle");

	if (!owner || sl_real_in(wait, "seconds") < SL_TOP_PATIENCE ||
	    sl_flag_in(record_of(process, json_object_get(wait, "peer")), "undelivered"))
		return false;
	sl_each (peer, json_object_get(owner, "peers"))
		if (sl_flag_in(peer, "undelivered") &&
		    json_array_get(graph->processes, owner_of(graph, peer)) == process)
			return false;
	return sl_has_text(wait, "kind", "receive") || !strcmp(obstacle, "a match") ||
	       strstr(obstacle, "cap");
}

static void add_vertex(const struct graph *graph, json_t *process, struct vertex *vertex)
{
	json_t *waits = json_object_get(process, "waits");
	const bool waiting = sl_has_text(process, "activity", "waiting");

	vertex->edges = sl_must(calloc(json_array_size(waits) + 1, sizeof(*vertex->edges)));
	sl_each (peer, json_object_get(process, "peers"))
		identify(graph, peer);
	sl_each (wait, waits) {
		json_t *party = json_object_get(wait, "peer");

		identify(graph, party);
		json_object_set_new(party, "state", json_string(state_of(graph, process, party)));
		if (!waiting || sl_has_text(wait, "kind", "message"))
			continue;
		if (!needs_a_call(graph, process, wait))
			vertex->may_move = true;
		else
			vertex->edges[vertex->edge_count++] = owner_of(graph, party);
	}
	vertex->may_move |= !vertex->edge_count;
}

static bool is_closed(const struct graph *graph, size_t start)
{
	size_t *queue = sl_must(calloc(graph->count, sizeof(*queue))), count = 1;
	bool closed = true;

	queue[0] = start;
	graph->vertices[start].visit = start + 1;
	for (size_t i = 0; closed && i < count; i++) {
		const struct vertex *vertex = &graph->vertices[queue[i]];

		closed = !vertex->may_move;
		for (size_t edge = 0; edge < vertex->edge_count; edge++) {
			if (graph->vertices[vertex->edges[edge]].visit != start + 1)
				queue[count++] = vertex->edges[edge];
			graph->vertices[vertex->edges[edge]].visit = start + 1;
		}
	}
	free(queue);
	return closed;
}

/* From @first down the search's path to @last. A process is named in one cycle at most. */
static void add_cycle(const struct graph *graph, size_t first, size_t last, json_t *cycles)
{
	const size_t end = graph->vertices[first].parent;
	json_t *members;

	for (size_t at = last; at != end; at = graph->vertices[at].parent)
		if (graph->vertices[at].in_cycle)
			return;
	members = json_array();
	for (size_t at = last; at != end; at = graph->vertices[at].parent) {
		const json_t *process = json_array_get(graph->processes, at);

		graph->vertices[at].in_cycle = true;
		json_array_insert_new(members, 0,
		                      json_pack("{sO? sO?}", "rank",
		                                json_object_get(process, "rank"), "name",
		                                json_object_get(process, "name")));
	}
	json_array_append_new(
		cycles, json_pack("{sO? so sb}", "job",
	                          json_object_get(json_array_get(graph->processes, first), "job"),
	                          "members", members, "closed", is_closed(graph, first)));
}

/* Depth first, with no recursion, since a ring of ranks may be long. */
static void search_from(const struct graph *graph, size_t at, json_t *cycles)
{
	graph->vertices[at].parent = NOBODY;
	while (at != NOBODY) {
		struct vertex *vertex = &graph->vertices[at];
		size_t next;

		vertex->seen = true;
		vertex->on_path = vertex->next_edge < vertex->edge_count;
		if (!vertex->on_path) {
			at = vertex->parent;
			continue;
		}
		next = vertex->edges[vertex->next_edge++];
		if (graph->vertices[next].on_path) {
			add_cycle(graph, next, at, cycles);
		} else if (!graph->vertices[next].seen) {
			graph->vertices[next].parent = at;
			at = next;
		}
	}
}

json_t *sl_find_cycles(json_t *processes)
{
	struct graph graph = { processes, json_object(), NULL, json_array_size(processes) };
	json_t *cycles = json_array();

	graph.vertices = sl_must(calloc(graph.count + 1, sizeof(*graph.vertices)));
	sl_each (process, processes)
		sl_each (endpoint, json_object_get(process, "endpoints"))
			json_object_set_new(graph.owners, json_string_value(endpoint),
			                    json_integer((json_int_t)process_at + 1));
	for (size_t i = 0; i < graph.count; i++)
		add_vertex(&graph, json_array_get(processes, i), &graph.vertices[i]);
	for (size_t i = 0; i < graph.count; i++)
		if (!graph.vertices[i].seen)
			search_from(&graph, i, cycles);
	for (size_t i = 0; i < graph.count; i++)
		free(graph.vertices[i].edges);
	free(graph.vertices);
	json_decref(graph.owners);
	return cycles;
}

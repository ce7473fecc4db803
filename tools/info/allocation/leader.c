/* leader.c: pairs the nodes in rounds, in each of which all pairs are tested at once. */
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "allocation.h"

/* Seconds for any order. A member gives a link up much sooner. */
#define ANSWER_SECONDS 60

static int socket_of(const json_t *link, size_t end)
{
	return (int)sl_integer_in(sl_link_end(link, end, "node"), "socket");
}

static bool is_under_way(const json_t *link)
{
	return !json_object_get(link, "error");
}

/* Puts each end's "answer" in its place, and any error in the link's. */
static void hear_answers(json_t *links)
{
	const uint64_t deadline = sl_in_seconds(ANSWER_SECONDS);

	sl_each (link, links) {
		if (!is_under_way(link))
			continue;
		sl_each (end, json_object_get(link, "ends")) {
			json_t *answer = sl_hear(socket_of(link, end_at), deadline);

			if (!answer) {
				json_object_set_new(json_object_get(end, "node"), "gone",
				                    json_true());
				answer = json_pack("{ss}", "error", "the check stopped answering");
			}
			/* The end that only waited in vain knows less. */
			if (json_object_get(answer, "error") &&
			    (is_under_way(link) || !sl_has_text(answer, "error", SL_NO_ANSWER)))
				json_object_set(link, "error", json_object_get(answer, "error"));
			json_object_set_new(end, "answer", answer);
		}
	}
}

/* A link is as good as its worse direction, in the better of its trials. */
static void take_figures(json_t *link)
{
	const json_t *one = sl_link_end(link, 0, "answer"), *other = sl_link_end(link, 1, "answer");
	double rate = fmin(sl_real_in(one, "mb_per_s"), sl_real_in(other, "mb_per_s"));
	double latency = fmin(sl_real_in(one, "latency_us"), sl_real_in(other, "latency_us"));

	if (json_object_get(link, "mb_per_s")) {
		rate = fmax(rate, sl_real_in(link, "mb_per_s"));
		latency = fmin(latency, sl_real_in(link, "latency_us"));
	}
	json_object_set_new(link, "mb_per_s", json_real(rate));
	json_object_set_new(link, "latency_us", json_real(latency));
}

/* No two of these links share a node. */
static void test_at_once(json_t *links)
{
	sl_each (link, links)
		for (size_t end = 0; end < 2; end++)
			sl_tell(socket_of(link, end),
			        json_pack("{sO}", "open", sl_link_end(link, end, "rail")));
	hear_answers(links);
	sl_each (link, links)
		for (size_t end = 0; end < 2 && is_under_way(link); end++)
			sl_tell(socket_of(link, end),
			        json_pack("{sO? sb}", "address",
			                  json_object_get(sl_link_end(link, !end, "answer"),
			                                  "address"),
			                  "first", !end));
	hear_answers(links);
	sl_each (link, links)
		if (is_under_way(link))
			take_figures(link);
}

/* Takes @links in turns, and shows its progress after @label. */
static void test_all(json_t *links, const char *label)
{
	json_t *left = json_copy(links);

	while (json_array_size(left)) {
		json_t *now = json_array(), *later = json_array(), *busy = json_object();
		size_t failed = 0;

		sl_each (link, left) {
			const json_t *a = sl_link_end(link, 0, "node"),
				     *b = sl_link_end(link, 1, "node");
			const bool idle = !json_object_get(busy, sl_text_in(a, "node")) &&
			                  !json_object_get(busy, sl_text_in(b, "node"));

			if (sl_flag_in(a, "gone") || sl_flag_in(b, "gone"))
				continue;
			json_array_append(idle ? now : later, link);
			if (idle) {
				sl_add_to(busy, sl_text_in(a, "node"), 1);
				sl_add_to(busy, sl_text_in(b, "node"), 1);
			}
		}
		test_at_once(now);
		sl_each (link, now)
			failed += !is_under_way(link);
		if (json_array_size(now))
			sl_print(stderr, "%s: %s: %zu tested, %zu broken\n", label,
			         sl_text_in(json_array_get(now, 0), "rail"), json_array_size(now),
			         failed);
		json_decref(now);
		json_decref(busy);
		json_decref(left);
		left = later;
	}
	json_decref(left);
}

/* The @index-th of @node's adapters that works and has no namesake on @other; or NULL. */
static json_t *odd_rail(const json_t *node, const json_t *other, size_t index)
{
	sl_each (rail, json_object_get(node, "rails"))
		if (sl_rail_is_up(rail) && json_object_get(rail, "gid") &&
		    !sl_rail_by_key(other, sl_text_in(rail, "key")) && !index--)
			return rail;
	return NULL;
}

static void add_link(json_t *links, json_t *one, json_t *rail, json_t *other, json_t *other_rail)
{
	const char *name = sl_text_in(rail, "name"), *other_name = sl_text_in(other_rail, "name");

	if (sl_rail_is_up(rail) && sl_rail_is_up(other_rail) &&
	    sl_has_text(rail, "kind", sl_text_in(other_rail, "kind")))
		json_array_append_new(
			links, json_pack("{s[ss] so sI s[{sOsO}{sOsO}]}", "nodes",
		                         sl_text_in(one, "node"), sl_text_in(other, "node"), "rail",
		                         strcmp(name, other_name) != 0
		                                 ? json_sprintf("%s/%s", name, other_name)
		                                 : json_string(name),
		                         "speed_mbps",
		                         SL_MAX(sl_integer_in(rail, "speed_mbps"),
		                                sl_integer_in(other_rail, "speed_mbps")),
		                         "ends", "node", one, "rail", rail, "node", other, "rail",
		                         other_rail));
}

/* Rails pair by name. Unlike nodes name their adapters differently, and those pair in order. */
static void add_links(json_t *links, json_t *one, json_t *other)
{
	if (!sl_flag_in(one, "valid") || !sl_flag_in(other, "valid"))
		return;
	sl_each (rail, json_object_get(one, "rails"))
		add_link(links, one, rail, other, sl_rail_by_key(other, sl_text_in(rail, "key")));
	for (size_t i = 0; odd_rail(one, other, i); i++)
		add_link(links, one, odd_rail(one, other, i), other, odd_rail(other, one, i));
}

/* A round-robin tournament: the last place stays, and the others turn past it. Among an odd number
 * of nodes that place is empty. */
static json_t *plan_round(const json_t *nodes, size_t turning, size_t round)
{
	json_t *links = json_array();

	for (size_t i = 0; i <= turning / 2; i++) {
		const size_t a = (round + i) % turning,
			     b = i ? (round + turning - i) % turning : turning;

		add_links(links, json_array_get(nodes, SL_MIN(a, b)),
		          json_array_get(nodes, SL_MAX(a, b)));
	}
	return links;
}

/* A port that one node passes over as slow, or that is down there, matters if others use theirs. */
static void share_wants(json_t *nodes)
{
	json_t *wanted = json_object();

	sl_each (node, nodes)
		sl_each (rail, json_object_get(node, "rails"))
			sl_add_to(wanted, sl_text_in(rail, "key"), sl_flag_in(rail, "wanted"));
	sl_each (node, nodes)
		sl_each (rail, json_object_get(node, "rails"))
			json_object_set_new(
				rail, "wanted",
				json_boolean(sl_integer_in(wanted, sl_text_in(rail, "key"))));
	json_decref(wanted);
}

static void run_rounds(json_t *result, unsigned most)
{
	json_t *nodes = json_object_get(result, "nodes"), *slow = json_array();
	json_t *all = sl_member(result, "links", json_array());
	const size_t turning = (json_array_size(nodes) - 1) | 1, rounds = SL_MIN(turning, most);

	share_wants(nodes);
	for (size_t round = 0; round < rounds; round++) {
		json_t *links = plan_round(nodes, turning, round * turning / rounds);
		char *label = sl_format("round %zu of %zu", round + 1, rounds);

		test_all(links, label);
		sl_each (link, links)
			if (json_object_get(link, "error") || json_object_get(link, "mb_per_s"))
				json_array_append(all, link);
		json_decref(links);
		free(label);
	}
	sl_judge_links(result);
	sl_each (link, all)
		if (sl_has_text(link, "result", "slow"))
			json_array_append(slow, link);
	test_all(slow, "the slow ones again");
	sl_judge_links(result);
	json_decref(slow);
}

static int by_name(const json_t *one, const json_t *other)
{
	return strverscmp(sl_text_in(one, "node"), sl_text_in(other, "node"));
}

static pid_t start_own_member(json_t *description)
{
	int ends[2];
	const pid_t child = socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) ? -1 : fork();

	if (child < 0)
		sl_die("cannot start a process: %m");
	close(ends[child ? 1 : 0]);
	if (!child) {
		sl_follow(ends[1]);
		_exit(0);
	}
	sl_add_to(description, "socket", ends[0]);
	return child;
}

static int lead(const struct sl_allocation *allocation, json_t *description)
{
	const pid_t member = start_own_member(description);
	json_t *nodes = json_pack("[O]", description), *result = json_pack("{so}", "nodes", nodes);
	bool healthy;

	fprintf(stderr, "waiting for %d ranks\n", allocation->job.ranks);
	json_object_set_new(result, "absent", sl_gather(allocation, nodes));
	sl_sort(nodes, by_name);
	run_rounds(result, allocation->rounds);
	sl_find_faults(result);
	sl_each (node, nodes) {
		close((int)sl_integer_in(node, "socket"));
		json_object_del(node, "socket");
	}
	sl_each (link, json_object_get(result, "links"))
		json_object_del(link, "ends");
	healthy = !json_array_size(json_object_get(result, "findings"));
	json_object_set_new(result, "ok", json_boolean(healthy));
	if (allocation->json) {
		json_dumpf(result, stdout, JSON_INDENT(2) | JSON_REAL_PRECISION(6));
		putchar('\n');
	} else {
		sl_print_verdict(result);
	}
	if (!sl_flag_in(description, "gone"))
		waitpid(member, NULL, 0);
	json_decref(result);
	return !healthy;
}

int sl_check_allocation(const struct sl_node *node, struct sl_allocation *allocation)
{
	json_t *description;
	int status = 0, sock;

	allocation->job = sl_job_of(&node->env);
	if (allocation->job.ranks < 2 || allocation->job.rank >= allocation->job.ranks)
		sl_die("--allocation needs a rank on each of two nodes or more: srun "
		       "--ntasks-per-node=1 "
		       "sluice-info --allocation, or the same under mpirun");
	description = sl_describe_node(node, allocation->job.rank);
	/* This traffic is no part of the job that the check runs in. */
	setenv("SLUICE_STATS", "", 1);
	if (!allocation->job.rank)
		status = lead(allocation, description);
	else if ((sock = sl_join(allocation, description)) >= 0)
		sl_follow(sock);
	json_decref(description);
	return status;
}

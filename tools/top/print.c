/* print.c: a view as text. What matters most comes first, since a terminal shows only the start. */
#include <stdlib.h>
#include <string.h>

#include "../common/tool.h"
#include "top.h"

#define WAITS_OF_A_KIND 4

static void print_party(const json_t *party, FILE *file)
{
	if (sl_rank_in(party) >= 0)
		fprintf(file, "rank %lld", sl_rank_in(party));
	else if (json_is_object(party))
		sl_print(file, "%s",
		         *sl_text_in(party, "name") ? sl_text_in(party, "name")
		                                    : "a peer that has never answered");
	else
		fputs("any peer", file);
}

static void print_cycle(json_t *cycle, FILE *file)
{
	json_t *members = json_object_get(cycle, "members");

	fputs("Cycle: ", file);
	sl_each (member, members) {
		print_party(member, file);
		fputs(" -> ", file);
	}
	print_party(json_array_get(members, 0), file);
	fputs(sl_flag_in(cycle, "closed") ? ". Each waits for the next: a deadlock.\n"
	                                  : ". Each waits for the next, and some for others too.\n",
	      file);
}

static void print_row(json_t *process, FILE *file)
{
	const bool quiet =
		sl_has_text(process, "state", "stopped") || sl_has_text(process, "state", "silent");
	const char *name, *separator = "";
	char rank[24] = "-";
	json_t *device;

	if (sl_rank_in(process) >= 0)
		snprintf(rank, sizeof(rank), "%lld", sl_rank_in(process));
	sl_print(file, "%6s  %-20s %-9s %11s %9lld %6zu  ", rank, sl_text_in(process, "name"),
	         sl_text_in(process, "state"),
	         sl_has_text(process, "state", "running")
	                 ? ""
	                 : sl_duration(
				   sl_real_in(process, quiet ? "silent_seconds" : "still_seconds"))
	                           .text,
	         sl_integer_in(process, "operation_rate"),
	         json_array_size(json_object_get(process, "peers")) +
	                 (size_t)sl_integer_in(process, "peers_left_out"));
	json_object_foreach (json_object_get(process, "devices"), name, device) {
		if (!sl_integer_in(device, "bytes"))
			continue;
		sl_print(file, "%s%s %s/s", separator, name,
		         sl_bytes(sl_real_in(device, "rate")).text);
		separator = ", ";
	}
	fputs(*separator ? "\n" : "-\n", file);
}

static void print_tag(const json_t *wait, FILE *file)
{
	const json_t *tag = json_object_get(wait, "tag");

	if (sl_flag_in(wait, "collective"))
		fputs(", in a collective", file);
	else if (json_is_integer(tag))
		fprintf(file, ", tag %lld", json_integer_value(tag));
	else if (tag)
		fputs(", any tag", file);
	else if (*sl_text_in(wait, "match_bits"))
		sl_print(file, ", tag %s ignoring %s", sl_text_in(wait, "match_bits"),
		         sl_text_in(wait, "ignore_bits"));
	if (sl_integer_in(wait, "communicator"))
		fprintf(file, ", communicator %lld", sl_integer_in(wait, "communicator"));
}

static void print_wait(const json_t *process, const json_t *wait, const char *phrase, FILE *file)
{
	const json_t *peer = json_object_get(wait, "peer");

	fputs("  ", file);
	print_party(process, file);
	fprintf(file, " %s ", phrase);
	print_party(peer, file);
	if (sl_has_text(peer, "state", "elsewhere") && sl_rank_in(peer) >= 0)
		sl_print(file, " (%s)", sl_text_in(peer, "name"));
	else if (json_is_object(peer) && !sl_has_text(peer, "state", "waiting") &&
	         !sl_has_text(peer, "state", "elsewhere"))
		sl_print(file, " (%s)", sl_text_in(peer, "state"));
	print_tag(wait, file);
	if (json_object_get(wait, "bytes"))
		fprintf(file, ", %s", sl_bytes(sl_real_in(wait, "bytes")).text);
	fprintf(file, ", for %s", sl_duration(sl_real_in(wait, "seconds")).text);
	if (*sl_text_in(wait, "obstacle"))
		sl_print(file, "; it needs %s", sl_text_in(wait, "obstacle"));
	fputc('\n', file);
}

static int oldest_first(const json_t *one, const json_t *other)
{
	const double a = sl_real_in(one, "seconds"), b = sl_real_in(other, "seconds");

	return (a < b) - (a > b);
}

static void print_waits(json_t *process, const char **heading, FILE *file)
{
	static const char *const kinds[][2] = {
		{ "receive", "waits to receive from" },
		{ "arrival", "waits for the rest of a message from" },
		{ "send", "waits to send to" },
		{ "one-sided", "waits for a one-sided access to" },
		{ "message", "has posted no receive for a message from" }
	};
	json_t *waits = json_object_get(process, "waits");

	sl_sort(waits, oldest_first);
	for (size_t i = 0; i < SL_LENGTH(kinds); i++) {
		size_t count = 0;

		sl_each (wait, waits) {
			if (!sl_has_text(wait, "kind", kinds[i][0]) ||
			    sl_real_in(wait, "seconds") < SL_TOP_PATIENCE ||
			    count++ >= WAITS_OF_A_KIND)
				continue;
			fputs(*heading, file);
			*heading = "";
			print_wait(process, wait, kinds[i][1], file);
		}
		if (count > WAITS_OF_A_KIND)
			fprintf(file, "    and %s%zu more like that\n",
			        sl_flag_in(process, "more_waits") ? "at least " : "",
			        count - WAITS_OF_A_KIND);
	}
}

static int by_rank(const json_t *one, const json_t *other)
{
	return (sl_rank_in(one) > sl_rank_in(other)) - (sl_rank_in(one) < sl_rank_in(other));
}

/* Such as "1-3,7". */
static void print_peers(json_t *peers, FILE *file)
{
	sl_sort(peers, by_rank);
	for (size_t i = 0, count = json_array_size(peers); i < count;) {
		const json_t *peer = json_array_get(peers, i);
		json_int_t last = sl_rank_in(peer);

		fputs(i++ ? "," : "", file);
		if (last < 0) {
			print_party(peer, file);
			continue;
		}
		while (i < count && sl_rank_in(json_array_get(peers, i)) <= last + 1)
			last = sl_rank_in(json_array_get(peers, i++));
		fprintf(file, "%lld", sl_rank_in(peer));
		if (last > sl_rank_in(peer))
			fprintf(file, "-%lld", last);
	}
}

static void print_paths(json_t *process, FILE *file)
{
	json_t *groups = json_object(), *peers;
	const char *path, *separator = ": ";

	sl_each (peer, json_object_get(process, "peers")) {
		char key[SL_BOARD_DEVICES * 72] = "";

		sl_each (device, json_object_get(peer, "devices"))
			snprintf(key + strlen(key), sizeof(key) - strlen(key), "%s%s",
			         *key ? "+" : "",
			         json_is_string(device) ? json_string_value(device) : "?");
		snprintf(key + strlen(key), sizeof(key) - strlen(key), "%s%s", *key ? " " : "",
		         sl_text_in(peer, "path"));
		if (sl_flag_in(peer, "undelivered") && !sl_has_text(process, "activity", "running"))
			snprintf(key + strlen(key), sizeof(key) - strlen(key), ", unacknowledged,");
		if (!sl_has_text(peer, "path", "self"))
			json_array_append(sl_member(groups, key, json_array()), peer);
	}
	fputs("  ", file);
	print_party(process, file);
	json_object_foreach (groups, path, peers) {
		sl_print(file, "%s%s to ", separator, path);
		print_peers(peers, file);
		separator = "; ";
	}
	if (sl_integer_in(process, "peers_left_out"))
		fprintf(file, "; and %lld more", sl_integer_in(process, "peers_left_out"));
	fputs(json_object_size(groups) ? "\n" : ": no peer yet\n", file);
	json_decref(groups);
}

static void print_job(const char *id, json_t *processes, json_t *cycles, FILE *file)
{
	const char *heading = "\nWaits\n";

	sl_print(file, "%s%s: %zu process%s\n", *id ? "Job " : "In no named job", id,
	         json_array_size(processes), json_array_size(processes) == 1 ? "" : "es");
	sl_each (cycle, cycles)
		if (sl_has_text(cycle, "job", id))
			print_cycle(cycle, file);
	fprintf(file, "\n%6s  %-20s %-9s %11s %9s %6s  %s\n", "RANK", "HOST:PID", "STATE", "FOR",
	        "OPS/S", "PEERS", "RATES");
	sl_each (process, processes)
		print_row(process, file);
	sl_each (process, processes)
		print_waits(process, &heading, file);
	fputs("\nPaths\n", file);
	sl_each (process, processes)
		print_paths(process, file);
}

void sl_print_view(json_t *view, FILE *file)
{
	json_t *jobs = json_object(), *processes;
	const char *id, *separator = "";

	sl_each (process, json_object_get(view, "processes"))
		json_array_append(sl_member(jobs, sl_text_in(process, "job"), json_array()),
		                  process);
	json_object_foreach (jobs, id, processes) {
		fputs(separator, file);
		print_job(id, processes, json_object_get(view, "cycles"), file);
		separator = "\n";
	}
	if (!json_object_size(jobs))
		fputs("No process of yours has Sluice open here.\n", file);
	if (sl_integer_in(view, "unreadable"))
		fprintf(file,
		        "%lld more run another release of Sluice; use its sluice-top for them.\n",
		        sl_integer_in(view, "unreadable"));
	json_decref(jobs);
}

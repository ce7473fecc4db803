/* verdict.c: what stands out. No figure is good or bad by itself, so each is set beside the others.
 */
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

#include "allocation.h"

/* A distant adapter or another switch on the way costs less than these. */
#define SLOW_RATE 0.5
#define SLOW_LATENCY 4
/* A link is set beside the worst of the best quarter, since one bad node or rail can be in most. */
#define BEST_SHARE 0.25

static int ascending(const json_t *one, const json_t *other)
{
	return (json_number_value(one) > json_number_value(other)) -
	       (json_number_value(one) < json_number_value(other));
}

/* The value that this share of them lie below. */
static double quantile(json_t *values, double share)
{
	sl_sort(values, ascending);
	return json_number_value(
		json_array_get(values, (size_t)(share * (double)json_array_size(values))));
}

/* Links are alike if they are of one kind, and their ports claim one speed. */
static json_t *class_of(json_t *classes, const json_t *link)
{
	char *name = sl_format("%s %lld", sl_text_in(sl_link_end(link, 0, "rail"), "kind"),
	                       sl_integer_in(link, "speed_mbps"));
	json_t *class = sl_member(classes, name, json_pack("{s[] s[]}", "rates", "latencies"));

	free(name);
	return class;
}

void sl_judge_links(json_t *result)
{
	json_t *classes = json_object(), *links = json_object_get(result, "links"), *class;
	const char *name;

	sl_each (link, links) {
		class = class_of(classes, link);
		json_array_append(json_object_get(class, "rates"),
		                  json_object_get(link, "mb_per_s"));
		json_array_append(json_object_get(class, "latencies"),
		                  json_object_get(link, "latency_us"));
	}
	json_object_foreach (classes, name, class) {
		json_object_set_new(
			class, "rate",
			json_real(quantile(json_object_get(class, "rates"), 1 - BEST_SHARE)));
		json_object_set_new(
			class, "latency",
			json_real(quantile(json_object_get(class, "latencies"), BEST_SHARE)));
	}
	sl_each (link, links) {
		const json_t *own = class_of(classes, link);
		const double rate = sl_real_in(own, "rate"), latency = sl_real_in(own, "latency");
		const bool slow = sl_real_in(link, "mb_per_s") < SLOW_RATE * rate ||
		                  sl_real_in(link, "latency_us") > SLOW_LATENCY * latency;

		json_object_set_new(
			link, "alike",
			json_integer((json_int_t)json_array_size(json_object_get(own, "rates"))));
		json_object_set_new(link, "usual_mb_per_s", json_real(rate));
		json_object_set_new(link, "usual_latency_us", json_real(latency));
		json_object_set_new(link, "result",
		                    json_string(json_object_get(link, "error") ? "broken"
		                                : slow                         ? "slow"
		                                                               : "ok"));
	}
	json_decref(classes);
}

/* Takes over @nodes. */
static SL_PRINTF(5) void add_finding(json_t *result, const char *kind, json_t *nodes,
                                     const char *rail, const char *format, ...)
{
	va_list arguments;

	va_start(arguments, format);
	json_array_append_new(
		json_object_get(result, strcmp(kind, "note") != 0 ? "findings" : "notes"),
		json_pack("{ss so ss? so}", "kind", kind, "nodes", nodes, "rail", rail, "detail",
	                  json_vsprintf(format, arguments)));
	va_end(arguments);
}

static json_t *just(const json_t *node)
{
	return json_pack("[s]", sl_text_in(node, "node"));
}

static const char *setting_of(const json_t *node, const char *name)
{
	return sl_text_in(json_object_get(node, "settings"), name);
}

/* On a tie, the first node's. */
static const char *usual_setting(json_t *nodes, const char *name)
{
	json_t *counts = json_object();
	const char *usual = setting_of(json_array_get(nodes, 0), name);

	sl_each (node, nodes) {
		sl_add_to(counts, setting_of(node, name), 1);
		if (sl_integer_in(counts, setting_of(node, name)) > sl_integer_in(counts, usual))
			usual = setting_of(node, name);
	}
	json_decref(counts);
	return usual;
}

/* Another release has other knobs, and is named once. */
static void compare_settings(json_t *result)
{
	json_t *nodes = json_object_get(result, "nodes"), *usual = json_object(), *value;
	const char *name;

	sl_each (node, nodes) {
		json_object_foreach (json_object_get(node, "settings"), name, value) {
			const char *own = setting_of(node, name), *others;

			if (!json_object_get(usual, name))
				json_object_set_new(usual, name,
				                    json_string(usual_setting(nodes, name)));
			others = sl_text_in(usual, name);
			if (!strcmp(own, others))
				continue;
			if (!strcmp(name, "release")) {
				add_finding(result, "release", just(node), NULL,
				            "%s has release %s, and others %s",
				            sl_text_in(node, "node"), own, others);
				break;
			}
			add_finding(result, "setting", just(node), NULL,
			            "%s has %s=%s (%s), and others %s", sl_text_in(node, "node"),
			            name, own, sl_text_in(json_object_get(node, "origins"), name),
			            *others ? others : "none");
		}
	}
	json_decref(usual);
}

static void find_absent(json_t *result)
{
	json_t *nodes = json_object_get(result, "nodes");

	sl_each (rank, json_object_get(result, "absent"))
		add_finding(result, "absent", json_array(), NULL, "rank %lld never reported",
		            json_integer_value(rank));
	sl_each (node, nodes) {
		if (sl_flag_in(node, "gone"))
			add_finding(result, "absent", just(node), NULL, "%s stopped answering",
			            sl_text_in(node, "node"));
		if (*sl_text_in(node, "fault"))
			add_finding(result, "broken", just(node), NULL, "%s: %s",
			            sl_text_in(node, "node"), sl_text_in(node, "fault"));
		if (!sl_flag_in(node, "valid"))
			add_finding(result, "setting", just(node), NULL,
			            "%s has a setting that is not valid, and was not tested",
			            sl_text_in(node, "node"));
	}
	if (!json_array_size(json_object_get(result, "links")))
		add_finding(result, "absent", json_array(), NULL, "no link was tested: %s",
		            json_array_size(nodes) < 2 ? "all ranks are on one node"
		                                       : "no two nodes have a rail in common");
}

static size_t count_rails(const json_t *node)
{
	size_t count = 0;

	sl_each (rail, json_object_get(node, "rails"))
		count += sl_flag_in(rail, "wanted");
	return count;
}

/* A port that is down everywhere may have no cable, and many nodes that lack one are of another
 * make. An adapter that has left the bus is missing from few. */
static void find_missing(json_t *result, const json_t *rail, const json_t *holder)
{
	json_t *nodes = json_object_get(result, "nodes"), *down = json_array(),
	       *lacking = json_array();
	const char *name = sl_text_in(rail, "name");
	bool anywhere = false;

	sl_each (node, nodes) {
		const json_t *own = sl_rail_by_key(node, sl_text_in(rail, "key"));

		anywhere |= sl_rail_is_up(own);
		if (own ? !sl_rail_is_up(own) : count_rails(node) < count_rails(holder))
			json_array_append(own ? down : lacking, node);
	}
	if (!anywhere)
		add_finding(result, "note", json_array(), name, "%s works on no node: %s", name,
		            sl_text_in(rail, "fault"));
	sl_each (node, anywhere ? down : NULL)
		add_finding(result, "broken", just(node), name, "%s on %s: %s", name,
		            sl_text_in(node, "node"),
		            sl_text_in(sl_rail_by_key(node, sl_text_in(rail, "key")), "fault"));
	sl_each (node, anywhere ? lacking : NULL)
		add_finding(result,
		            json_array_size(lacking) > SL_MAX(json_array_size(nodes) / 4, 1)
		                    ? "note"
		                    : "broken",
		            just(node), name, "%s on %s: the node has no such rail", name,
		            sl_text_in(node, "node"));
	json_decref(down);
	json_decref(lacking);
}

static void find_missing_rails(json_t *result)
{
	json_t *seen = json_object();

	sl_each (node, json_object_get(result, "nodes")) {
		sl_each (rail, json_object_get(node, "rails")) {
			if (sl_flag_in(rail, "wanted") &&
			    !json_object_get(seen, sl_text_in(rail, "key")))
				find_missing(result, rail, node);
			sl_add_to(seen, sl_text_in(rail, "key"), 1);
		}
	}
	json_decref(seen);
}

static const char *name_at(const json_t *link, size_t end)
{
	return json_string_value(json_array_get(json_object_get(link, "nodes"), end));
}

static bool is_to_blame(const json_t *rail)
{
	return sl_integer_in(rail, "links") > 1 &&
	       sl_integer_in(rail, "bad_links") == sl_integer_in(rail, "links");
}

static void name_link(json_t *result, json_t *link)
{
	const char *kind = sl_text_in(link, "result"), *rail = sl_text_in(link, "rail");
	char *what =
		json_object_get(link, "error")
			? sl_format("%s", sl_text_in(link, "error"))
			: sl_format(
				  "%.1f MB/s and %.1f us, where others have %.1f MB/s and %.1f us",
				  sl_real_in(link, "mb_per_s"), sl_real_in(link, "latency_us"),
				  sl_real_in(link, "usual_mb_per_s"),
				  sl_real_in(link, "usual_latency_us"));

	for (size_t end = 0; end < 2; end++) {
		json_t *own = sl_link_end(link, end, "rail");

		if (!is_to_blame(own) || sl_flag_in(own, "blamed"))
			continue;
		json_object_set_new(own, "blamed", json_true());
		add_finding(result, kind, json_pack("[s]", name_at(link, end)),
		            sl_text_in(own, "name"), "%s on %s, with each of its %lld partners: %s",
		            sl_text_in(own, "name"), name_at(link, end),
		            sl_integer_in(own, "links"), what);
	}
	if (!is_to_blame(sl_link_end(link, 0, "rail")) &&
	    !is_to_blame(sl_link_end(link, 1, "rail")))
		add_finding(result, kind, json_incref(json_object_get(link, "nodes")), rail,
		            "%s between %s and %s: %s", rail, name_at(link, 0), name_at(link, 1),
		            what);
	free(what);
}

static bool is_bad(const json_t *link)
{
	return !sl_has_text(link, "result", "ok");
}

void sl_find_faults(json_t *result)
{
	json_t *links = json_object_get(result, "links");

	json_object_set_new(result, "findings", json_array());
	json_object_set_new(result, "notes", json_array());
	find_absent(result);
	compare_settings(result);
	find_missing_rails(result);
	sl_each (link, links) {
		for (size_t end = 0; end < 2; end++) {
			sl_add_to(sl_link_end(link, end, "rail"), "links", 1);
			sl_add_to(sl_link_end(link, end, "rail"), "bad_links", is_bad(link));
		}
	}
	sl_each (link, links) {
		if (is_bad(link))
			name_link(result, link);
		else if (sl_integer_in(link, "alike") == 1)
			add_finding(result, "note", json_incref(json_object_get(link, "nodes")),
			            sl_text_in(link, "rail"),
			            "%s has no other link to be set beside",
			            sl_text_in(link, "rail"));
	}
}

static void print_rail(const char *name, json_t *links)
{
	json_t *rates = json_array(), *latencies = json_array();
	size_t broken = 0;
	double middle;

	sl_each (link, links) {
		broken += json_object_get(link, "error") != NULL;
		json_array_append(rates, json_object_get(link, "mb_per_s"));
		json_array_append(latencies, json_object_get(link, "latency_us"));
	}
	middle = quantile(rates, 0.5);
	sl_print(stdout, "%-16s %6zu %7zu %12.1f %12.1f %11.1f\n", name, json_array_size(links),
	         broken, middle, json_number_value(json_array_get(rates, 0)),
	         quantile(latencies, 0.5));
	json_decref(rates);
	json_decref(latencies);
}

void sl_print_verdict(json_t *result)
{
	static const char *const cures[][2] = {
		{ "broken",
		  "run 'sluice-info --check' on those nodes; check the cable and the switch" },
		{ "slow",
		  "check the port's width and error counters, its PCIe slot, and other traffic" },
		{ "release", "install one release on every node" },
		{ "setting",
		  "'sluice-info --config' on that node shows where each value comes from" },
		{ "absent", "start a rank on every node, and look for their own errors" },
	};
	json_t *rails = json_object(), *findings = json_object_get(result, "findings"), *links;
	const char *name;

	printf("%zu nodes, %zu links\n%-16s %6s %7s %12s %12s %11s\n",
	       json_array_size(json_object_get(result, "nodes")),
	       json_array_size(json_object_get(result, "links")), "rail", "links", "broken",
	       "median MB/s", "least MB/s", "latency us");
	sl_each (link, json_object_get(result, "links"))
		json_array_append(sl_member(rails, sl_text_in(link, "rail"), json_array()), link);
	json_object_foreach (rails, name, links)
		print_rail(name, links);
	for (size_t i = 0; i < SL_LENGTH(cures); i++) {
		bool any = false;

		sl_each (finding, findings) {
			if (!sl_has_text(finding, "kind", cures[i][0]))
				continue;
			sl_print(stdout, "FAILED   %s: %s\n", cures[i][0],
			         sl_text_in(finding, "detail"));
			any = true;
		}
		if (any)
			printf("%-8s cure: %s\n", "", cures[i][1]);
	}
	sl_each (note, json_object_get(result, "notes"))
		sl_print(stdout, "note     %s\n", sl_text_in(note, "detail"));
	if (!json_array_size(findings))
		puts("No link stands out, and the nodes agree in release and settings");
	json_decref(rails);
}

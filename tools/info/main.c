/* sluice-info: shows a node as Sluice sees it, and tests what usually breaks. */
#include <getopt.h>
#include <stdio.h>
#include <string.h>

#include <sluice.h>

#include "../common/tool.h"
#include "allocation/allocation.h"
#include "json.h"

const char sl_tool_name[] = "sluice-info";
const char sl_tool_usage[] =
	"Usage: sluice-info [--config] [--check] [--json]\n"
	"       srun|mpirun ... sluice-info --allocation [OPTION...]\n"
	"Shows the version and this node's devices, and why any is passed over.\n"
	"\n"
	"  --config       list every knob, with its value, its origin, its default and help\n"
	"  --check        test this node, and print a cure for each failure; run it as the\n"
	"                 jobs run: as their user, and under the batch system\n"
	"  --allocation   started on every node of a job: test each rail between the nodes,\n"
	"                 and compare their releases and settings\n"
	"    --rounds N   partners for each node (8); all tests every pair\n"
	"    --wait N     seconds for all ranks to start (60)\n"
	"    --leader HOST[:PORT]  rank 0's node, if the nodes share no working directory\n"
	"  --json         print the same as one JSON object\n"
	"  -h, --help     print this text\n"
	"  -V, --version  print the version\n"
	"\n"
	"The exit status is 1 if a check fails or a setting is not valid.\n";

#define LEADER_PORT "18531"

/* An IPv6 address has colons of its own, and takes a port only after brackets. */
static void parse_leader(char *text, struct sl_allocation *allocation)
{
	char *end = *text == '[' ? strchr(text, ']') : NULL,
	     *colon = strrchr(end ? end : text, ':');

	allocation->port = LEADER_PORT;
	if (colon && (end || colon == strchr(text, ':'))) {
		*colon = '\0';
		allocation->port = colon + 1;
		sl_parse_count("the port of --leader", allocation->port, UINT16_MAX);
	}
	if (end)
		*end = '\0';
	allocation->leader = text + (end != NULL);
}

static bool show(const struct sl_node *node, bool knobs, bool checks, bool json)
{
	bool healthy = node->knobs_valid;

	if (json) {
		sl_json_open(NULL, '{');
		sl_json_string("version", sluice_version());
	} else {
		printf("Sluice %s\n", sluice_version());
	}
	if (!knobs && !checks)
		sl_show_devices(node, json);
	if (knobs)
		sl_show_knobs(node, json);
	if (checks)
		healthy = sl_show_checks(node, json);
	if (json)
		sl_json_close();
	return healthy;
}

int main(int argc, char *argv[])
{
	static const struct option options[] = {
		{ "config", no_argument, NULL, 'k' },
		{ "check", no_argument, NULL, 'c' },
		{ "allocation", no_argument, NULL, 'a' },
		{ "rounds", required_argument, NULL, 'r' },
		{ "wait", required_argument, NULL, 'w' },
		{ "leader", required_argument, NULL, 'l' },
		{ "json", no_argument, NULL, 'j' },
		{ "help", no_argument, NULL, 'h' },
		{ "version", no_argument, NULL, 'V' },
		{ 0 },
	};
	struct sl_allocation allocation = { .rounds = 8, .patience = 60 };
	static struct sl_node node;
	bool knobs = false, checks = false, everywhere = false, tuned = false, healthy;
	int option;

	while ((option = getopt_long(argc, argv, ":hV", options, NULL)) != -1) {
		tuned |= strchr("rwl", option) != NULL;
		if (option == 'k')
			knobs = true;
		else if (option == 'c')
			checks = true;
		else if (option == 'a')
			everywhere = true;
		else if (option == 'r' && !strcasecmp(optarg, "all"))
			allocation.rounds = UINT32_MAX;
		else if (option == 'r')
			allocation.rounds = (unsigned)sl_parse_count("--rounds", optarg, INT32_MAX);
		else if (option == 'w')
			allocation.patience = (unsigned)sl_parse_count("--wait", optarg, 86400);
		else if (option == 'l')
			parse_leader(optarg, &allocation);
		else if (option == 'j')
			allocation.json = true;
		else
			sl_common_option(option, argv);
	}
	if (optind < argc)
		sl_usage_error("unexpected argument '%s'", argv[optind]);
	if (everywhere ? knobs || checks : tuned)
		sl_usage_error(
			"--allocation goes with --rounds, --wait, --leader and --json alone");

	node.env.system = &sl_linux;
	node.knobs_valid = !sl_config_trace(&node.env.config, &sl_linux, NULL, node.origins);
	if (checks || !knobs)
		node.verbs_status = sl_verbs_survey(&node.env, &node.survey, node.verbs_error,
		                                    sizeof(node.verbs_error));
	node.tcp_status =
		sl_tcp_survey(&node.env, &node.tcp, node.tcp_error, sizeof(node.tcp_error));
	healthy = everywhere ? !sl_check_allocation(&node, &allocation)
	                     : show(&node, knobs, checks, allocation.json);
	if (fflush(stdout))
		sl_die("cannot write: %m");
	return healthy ? 0 : 1;
}

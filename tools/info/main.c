/* sluice-info: shows a node as Sluice sees it, and tests what usually breaks. */
#include <getopt.h>
#include <stdio.h>

#include <sluice.h>

#include "../common/tool.h"
#include "info.h"
#include "json.h"

const char sl_tool_name[] = "sluice-info";
const char sl_tool_usage[] =
	"Usage: sluice-info [--config] [--check] [--json]\n"
	"Shows the version and this node's devices, and why any is passed over.\n"
	"\n"
	"  --config       list every knob, with its value, default and help\n"
	"  --check        test this node, and print a cure for each failure; run it as the\n"
	"                 jobs run: as their user, and under the batch system\n"
	"  --json         print the same as one JSON object\n"
	"  -h, --help     print this text\n"
	"  -V, --version  print the version\n"
	"\n"
	"The exit status is 1 if a check fails or a SLUICE_* variable has a bad value.\n";

int main(int argc, char *argv[])
{
	static const struct option options[] = {
		{ "config", no_argument, NULL, 'k' },  { "check", no_argument, NULL, 'c' },
		{ "json", no_argument, NULL, 'j' },    { "help", no_argument, NULL, 'h' },
		{ "version", no_argument, NULL, 'V' }, { 0 },
	};
	static struct sl_node node;
	bool knobs = false, checks = false, json = false, healthy;
	int option;

	while ((option = getopt_long(argc, argv, ":hV", options, NULL)) != -1) {
		if (option == 'k')
			knobs = true;
		else if (option == 'c')
			checks = true;
		else if (option == 'j')
			json = true;
		else
			sl_common_option(option, argv);
	}
	if (optind < argc)
		sl_usage_error("unexpected argument '%s'", argv[optind]);

	node.env.system = &sl_linux;
	healthy = node.knobs_valid = !sl_config_read(&node.env.config, &sl_linux, NULL);
	if (checks || !knobs)
		node.verbs_status = sl_verbs_survey(&node.env, &node.survey, node.verbs_error,
		                                    sizeof(node.verbs_error));
	node.tcp_status =
		sl_tcp_survey(&node.env, &node.tcp, node.tcp_error, sizeof(node.tcp_error));
	if (json) {
		sl_json_open(NULL, '{');
		sl_json_string("version", sluice_version());
	} else {
		printf("Sluice %s\n", sluice_version());
	}
	if (!knobs && !checks)
		sl_show_devices(&node, json);
	if (knobs)
		sl_show_knobs(&node, json);
	if (checks)
		healthy = sl_show_checks(&node, json);
	if (json)
		sl_json_close('}');
	if (fflush(stdout))
		sl_die("cannot write: %m");
	return healthy ? 0 : 1;
}

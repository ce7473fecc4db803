/* checks.c: sluice-info --check: runs the probes, and shows each finding as it comes. */
#include <stdio.h>
#include <stdlib.h>

#include "../common/tool.h"
#include "json.h"
#include "probes.h"

static const struct {
	const char *name;
	struct sl_finding (*run)(const struct sl_node *node);
} probes[] = {
	{ "knobs", sl_probe_knobs },
	{ "statistics", sl_probe_statistics },
	{ "locked memory", sl_probe_locked_memory },
	{ "device permissions", sl_probe_permissions },
	{ "ports", sl_probe_ports },
	{ "interfaces", sl_probe_interfaces },
	{ "shared memory", sl_probe_shared_memory },
	{ "cross-memory calls", sl_probe_cross_memory },
	{ "userfaultfd", sl_probe_userfaultfd },
	{ "provider", sl_probe_provider },
	{ "GPUs", sl_probe_gpus },
	{ "GPU to GPU", sl_probe_gpu_ipc },
	{ "GPU to adapter", sl_probe_gpu_direct },
};

static const struct {
	const char *name;
	sl_port_probe *run;
} port_probes[] = {
	{ "port", sl_probe_unused },
	{ "partition of", sl_probe_partition },
	{ "connections on", sl_probe_connections },
	{ "queue pairs of", sl_probe_queue_pairs },
	{ "receives on", sl_probe_receives },
	{ "traffic class of", sl_probe_traffic_class },
	{ "bond under", sl_probe_bond },
	{ "PCIe ordering of", sl_probe_ordering },
};

/* Returns the number of failures. */
static unsigned show(const char *name, struct sl_finding finding, bool json)
{
	static const char *const results[] = { "ok", "skipped", "failed" };

	if (json) {
		sl_json_open(NULL, '{');
		sl_json_string("name", name);
		sl_json_string("result", results[finding.result]);
		sl_json_string("detail", finding.detail);
		sl_json_string("cure", finding.cure);
		sl_json_close();
	} else {
		const char *word = finding.cure ? "note" : results[finding.result];

		printf("%-8s %s: %s\n", finding.result == SL_FAILED ? "FAILED" : word, name,
		       finding.detail);
		if (finding.cure)
			printf("%-8s cure: %s\n", "", finding.cure);
		fflush(stdout);
	}
	free(finding.detail);
	return finding.result == SL_FAILED;
}

static unsigned show_port(const struct sl_node *node, const struct sl_port_report *port, bool json)
{
	unsigned failures = 0;

	for (size_t i = 0; i < SL_LENGTH(port_probes); i++) {
		const struct sl_finding finding = port_probes[i].run(node, port);
		char *name = sl_format("%s %s:%u", port_probes[i].name, port->device, port->port);

		if (finding.detail)
			failures += show(name, finding, json);
		free(name);
	}
	return failures;
}

static unsigned show_loopback(const char *device, bool json)
{
	char *name = sl_format("loopback on %s", device);
	const unsigned failures = show(name, sl_probe_loopback(device), json);

	free(name);
	return failures;
}

bool sl_port_serves_ranks(const struct sl_node *node, const struct sl_port_report *port)
{
	const bool far =
		port->distance == SL_DISTANCE_PACKAGE || port->distance == SL_DISTANCE_REMOTE;

	for (unsigned i = 0;
	     far && port->admitted && port->mtu && !port->slow && i < node->survey.count; i++)
		if (node->survey.ports[i].rail >= 0 &&
		    node->survey.ports[i].infiniband == port->infiniband)
			return true;
	return port->rail >= 0;
}

static unsigned show_loopbacks(const struct sl_node *node, bool json)
{
	const struct sl_device_choice *choice = &node->env.config.devices;
	unsigned failures = choice->shm ? show_loopback("shm", json) : 0;

	for (unsigned i = 0; i < node->survey.count; i++) {
		const struct sl_port_report *port = &node->survey.ports[i];
		char *device = sl_format("%s:%u", port->device, port->port);

		if (sl_port_serves_ranks(node, port))
			failures += show_loopback(device, json);
		free(device);
	}
	if (!node->tcp_status) {
		char *device = sl_format("tcp:%s", node->tcp.interfaces[0].name);

		failures += show_loopback(device, json);
		free(device);
	}
	return failures;
}

bool sl_show_checks(const struct sl_node *node, bool json)
{
	unsigned failures = 0;

	if (json)
		sl_json_open("checks", '[');
	for (size_t i = 0; i < SL_LENGTH(probes); i++) {
		const struct sl_finding finding = probes[i].run(node);

		if (finding.detail)
			failures += show(probes[i].name, finding, json);
	}
	for (unsigned i = 0; i < node->survey.count; i++)
		failures += show_port(node, &node->survey.ports[i], json);
	if (node->knobs_valid)
		failures += show_loopbacks(node, json);
	if (json) {
		sl_json_close();
		sl_json_bool("ok", !failures);
	} else if (failures) {
		printf("%u check%s failed\n", failures, failures == 1 ? "" : "s");
	} else {
		puts("No check failed");
	}
	return !failures;
}

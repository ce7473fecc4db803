/* devices.c: sluice-info with no option: the ports, and what Sluice makes of each. */
#include <stdio.h>

#include "info.h"
#include "json.h"

static const char *const distances[SL_DISTANCE_COUNT] = { "local", "same socket", "other socket",
	                                                  "unknown" };

static void print_port(const struct sl_port_report *port)
{
	printf("\n%s", port->device);
	if (port->port)
		printf(" port %u", port->port);
	if (port->rail >= 0)
		printf(": in use as rail %d\n", port->rail);
	else
		printf(": passed over%s: %s\n", port->awaited ? " until it is up" : "",
		       port->passed_over);
	printf("    vendor    %s (0x%04x), part %u\n", port->vendor, port->vendor_id,
	       port->part_id);
	printf("    firmware  %s\n", *port->firmware ? port->firmware : "unknown");
	printf("    distance  %s\n", distances[port->distance]);
	if (!port->mtu)
		return;
	printf("    link      %s, MTU %u, %g Gb/s\n", port->link, port->mtu, port->speed / 1000.0);
	printf("    GID       %s (index %u)\n", port->gid, port->gid_index);
	if (port->lid)
		printf("    LID       %u\n", port->lid);
}

static void write_port(const struct sl_port_report *port)
{
	const bool active = port->mtu;

	sl_json_open(NULL, '{');
	sl_json_string("device", port->device);
	sl_json_number("port", port->port ? (long)port->port : -1);
	sl_json_number("rail", port->rail);
	sl_json_string("passed_over", port->rail < 0 ? port->passed_over : NULL);
	sl_json_string("vendor", port->vendor);
	sl_json_number("vendor_id", port->vendor_id);
	sl_json_number("part_id", port->part_id);
	sl_json_string("firmware", port->firmware);
	sl_json_string("distance", distances[port->distance]);
	sl_json_string("link", active ? port->link : NULL);
	sl_json_number("mtu", active ? (long)port->mtu : -1);
	sl_json_number("speed_mbps", active ? (long)port->speed : -1);
	sl_json_bool("awaited", port->awaited);
	sl_json_string("gid", active ? port->gid : NULL);
	sl_json_number("gid_index", active ? (long)port->gid_index : -1);
	sl_json_number("lid", port->lid ? (long)port->lid : -1);
	sl_json_close();
}

static void show_interfaces(const struct sl_node *node, bool json)
{
	if (json) {
		sl_json_string("tcp_error", node->tcp_status ? node->tcp_error : NULL);
		sl_json_open("interfaces", '[');
	} else if (node->tcp_status) {
		printf("\ntcp: not in use: %s\n", node->tcp_error);
	} else {
		printf("\ntcp: in use%s\n", node->verbs_status ? "" : " where no adapter reaches");
	}
	for (unsigned i = 0; i < node->tcp.count; i++) {
		const struct sl_tcp_interface *interface = &node->tcp.interfaces[i];
		char address[INET6_ADDRSTRLEN];

		sl_ip_text(&interface->ip, address);
		if (json) {
			sl_json_open(NULL, '{');
			sl_json_string("interface", interface->name);
			sl_json_string("address", address);
			sl_json_number("speed_mbps",
			               interface->speed ? (long)interface->speed : -1);
			sl_json_bool("chosen", i < node->tcp.chosen);
			sl_json_close();
			continue;
		}
		printf("    %-9s %s", interface->name, address);
		if (interface->speed)
			printf(", %g Gb/s", interface->speed / 1000.0);
		puts(i < node->tcp.chosen ? "" : " (passed over)");
	}
	if (json)
		sl_json_close();
}

void sl_show_devices(const struct sl_node *node, bool json)
{
	const bool shm = node->env.config.devices.shm;

	if (json) {
		sl_json_bool("shm", shm);
		sl_json_string("verbs_error", node->verbs_status ? node->verbs_error : NULL);
		sl_json_open("ports", '[');
	} else {
		printf("\nshm: %s\n", shm ? "in use within this node"
		                          : "passed over: SLUICE_DEVICES does not name it");
		if (node->verbs_status)
			printf("\nverbs: not in use: %s\n", node->verbs_error);
	}
	for (unsigned i = 0; i < node->survey.count; i++)
		(json ? write_port : print_port)(&node->survey.ports[i]);
	if (json)
		sl_json_close();
	show_interfaces(node, json);
}

/* choice.c: lists the ports, and takes those that SLUICE_DEVICES names or else the nearest. */
#include <stdio.h>
#include <string.h>

#include "device/verbs/names.h"
#include "device/verbs/verbs.h"

/* NOLINTBEGIN(bugprone-macro-parentheses): the argument is a name being declared. */
#define each_report(report, survey)                           \
	for (struct sl_port_report *report = (survey)->ports; \
	     (report) < (survey)->ports + (survey)->count; (report)++)
/* NOLINTEND(bugprone-macro-parentheses) */

struct choice {
	struct sl_verbs *verbs;
	struct sl_survey *survey;
	char *why;
	size_t why_size;
	unsigned count;
	struct sl_port_report *ports[SL_MAX_PORTS]; /* in the order of their rails */
};

static const char *vendor_name(uint32_t id)
{
	/* Drivers give either an IEEE or a PCI number. */
	static const struct {
		uint32_t id;
		const char *name;
	} vendors[] = {
		{ 0x02c9, "NVIDIA" },    { 0x15b3, "NVIDIA" },   { 0x14e4, "Broadcom" },
		{ 0x8086, "Intel" },     { 0x1175, "Cornelis" }, { 0x1077, "Marvell" },
		{ 0x1425, "Chelsio" },   { 0x19e5, "Huawei" },   { 0x1d0f, "Amazon" },
		{ 0x1414, "Microsoft" }, { 0x1137, "Cisco" },    { 0xffffff, "software" },
	};

	for (size_t i = 0; i < SL_COUNT(vendors); i++)
		if (vendors[i].id == id)
			return vendors[i].name;
	return "unknown";
}

static bool is_usable(const struct sl_port_report *report)
{
	return !report->passed_over[0];
}

/* The first reason stands. */
static void pass_over(struct sl_port_report *report, const char *reason)
{
	if (is_usable(report))
		snprintf(report->passed_over, sizeof(report->passed_over), "%s", reason);
}

static void describe_port(struct sl_verbs *verbs, struct ibv_context *context,
                          struct sl_port_report *report)
{
	struct sl_port_status status = { 0 };

	sl_port_examine(&verbs->calls, verbs->env, context, report->port, &status);
	report->infiniband = status.infiniband;
	report->down = status.down;
	if (status.fault) {
		pass_over(report, status.fault);
		return;
	}
	report->link = sl_port_kind_name(&status.address);
	sl_port_gid_text(&status.address, report->gid);
	report->gid_index = status.gid_index;
	report->lid = status.address.lid;
	report->mtu = 128U << status.mtu;
	report->speed = status.speed;
	report->pkey = status.pkey;
	report->traffic_class = status.traffic_class;
	report->has_traffic_class = status.has_traffic_class;
	report->lanes = status.lanes;
	report->bonded = status.bonded;
}

static void admit(const struct sl_env *env, struct sl_port_report *report)
{
	const struct sl_device_choice *devices = &env->config.devices;
	bool excluded = sl_names_of_port(env, &devices->excluded, report->device, report->port);

	report->names = sl_names_of_port(env, &devices->named, report->device, report->port);
	report->admitted = !excluded && (report->names || !devices->named.count);
	if (!report->admitted)
		pass_over(report, excluded ? "SLUICE_DEVICES excludes it"
		                           : "SLUICE_DEVICES does not name it");
}

static void list_device(struct sl_verbs *verbs, struct ibv_device *device, struct sl_survey *survey)
{
	struct sl_port_report common = { .link = "", .rail = -1 };
	struct ibv_device_attr attr = { 0 };
	struct ibv_context *context = verbs->calls.open_device(device);

	if (!context)
		sl_adapter_explain_open(sl_verbs_errno(), common.passed_over);
	else if (verbs->calls.query_device(context, &attr) || !attr.phys_port_cnt)
		pass_over(&common, "its ports cannot be listed");
	if (device->transport_type == IBV_TRANSPORT_IWARP)
		pass_over(&common, "it is an iWARP device, which offers no datagrams (UD); "
		                   "Sluice needs InfiniBand or RoCE");
	snprintf(common.device, sizeof(common.device), "%s", device->name);
	snprintf(common.firmware, sizeof(common.firmware), "%.63s", attr.fw_ver);
	common.max_qp = attr.max_qp;
	common.vendor_id = attr.vendor_id;
	common.part_id = attr.vendor_part_id;
	common.vendor = vendor_name(attr.vendor_id);
	common.distance = sl_topology_distance(verbs->topology, device->name);

	for (common.port = attr.phys_port_cnt ? 1 : 0;
	     common.port <= attr.phys_port_cnt && survey->count < SL_SURVEY_MAX; common.port++) {
		struct sl_port_report *report = &survey->ports[survey->count++];

		*report = common;
		if (is_usable(report))
			describe_port(verbs, context, report);
		admit(verbs->env, report);
	}
	if (context)
		verbs->calls.close_device(context);
}

static int list_ports(struct sl_verbs *verbs, struct sl_survey *survey)
{
	int count = 0;
	struct ibv_device **devices = verbs->calls.get_device_list(&count);

	survey->count = 0;
	/* Without the kernel's module, the list fails instead of being empty. */
	if (!devices)
		return errno == ENOMEM ? -ENOMEM : 0;
	if (count > 1)
		verbs->topology = sl_topology_load(verbs->env);
	for (int i = 0; i < count; i++)
		list_device(verbs, devices[i], survey);
	verbs->calls.free_device_list(devices);
	return 0;
}

/* Appends "DEVICE port N: reason" for the ports that have one of `names`, or with 0 for all. */
static void append_reasons(struct choice *choice, uint32_t names)
{
	each_report (report, choice->survey) {
		size_t used = strlen(choice->why);
		char port[24] = "";

		if (names && !(report->names & names))
			continue;
		if (report->port)
			snprintf(port, sizeof(port), " port %u", report->port);
		snprintf(choice->why + used, choice->why_size - used, " [%s%s: %s]", report->device,
		         port, is_usable(report) ? "active" : report->passed_over);
	}
}

static void choose(struct choice *choice, struct sl_port_report *report)
{
	if (report->rail >= 0 || choice->count == SL_MAX_PORTS)
		return;
	report->rail = choice->count;
	choice->ports[choice->count++] = report;
}

static int choose_named(struct choice *choice, unsigned index)
{
	const struct sl_device_choice *devices = &choice->verbs->env->config.devices;
	const struct sl_device_name *name = &devices->named.names[index];
	bool exists = false, usable = false;
	char port[16] = "";

	each_report (report, choice->survey) {
		if (!(report->names & 1U << index))
			continue;
		exists = true;
		if (!is_usable(report))
			continue;
		usable = true;
		if (devices->exact)
			choose(choice, report);
	}
	if (usable)
		return 0;
	if (name->port)
		snprintf(port, sizeof(port), ":%u", name->port);
	snprintf(choice->why, choice->why_size, "SLUICE_DEVICES names %s%s, which %s", name->name,
	         port,
	         exists                  ? "cannot be used:"
	         : choice->survey->count ? "does not exist; this host has"
	                                 : "does not exist; this host has no RDMA adapter");
	append_reasons(choice, exists ? 1U << index : 0);
	return -ENODEV;
}

/* Lower is better. InfiniBand and speed count before distance: the others are mostly the management
 * network, and a rank that took that could not reach those that did not. */
static unsigned cost(const struct sl_port_report *report)
{
	return (2U * !report->infiniband + report->slow) * SL_DISTANCE_COUNT + report->distance;
}

static void mark_slow_ports(struct sl_survey *survey)
{
	each_report (report, survey) {
		report->slow = false;
		each_report (other, survey)
			report->slow |= report->mtu && report->admitted && is_usable(other) &&
			                other->infiniband == report->infiniband &&
			                sl_port_is_slow(report->speed, other->speed);
	}
}

static void choose_nearest(struct choice *choice)
{
	struct sl_port_report *nearest[SL_SURVEY_MAX];
	unsigned count = 0;

	mark_slow_ports(choice->survey);
	each_report (report, choice->survey) {
		if (!is_usable(report) || (count && cost(report) > cost(nearest[0])))
			continue;
		if (count && cost(report) < cost(nearest[0]))
			count = 0;
		nearest[count++] = report;
	}
	if (!count)
		return;

	unsigned first = sl_topology_turn(choice->verbs->env, choice->verbs->topology, count);

	for (unsigned i = 0; i < count; i++)
		choose(choice, nearest[(first + i) % count]);
}

static int make_choice(struct choice *choice)
{
	const struct sl_device_choice *devices = &choice->verbs->env->config.devices;

	for (unsigned i = 0; i < devices->named.count; i++)
		if (choose_named(choice, i))
			return -ENODEV;
	if (!devices->exact)
		choose_nearest(choice);
	if (choice->count)
		return 0;
	snprintf(choice->why, choice->why_size, "%s",
	         choice->survey->count
	                 ? "no RDMA port is usable:"
	                 : "no RDMA adapter was found; check that 'ibv_devices' lists one, "
	                   "and that its driver and rdma-core's provider are installed");
	append_reasons(choice, 0);
	return -ENODEV;
}

/* A device that cannot serve is passed over with all its ports, for -EAGAIN: choose again. */
static int open_port(struct choice *choice, const struct sl_port_report *chosen)
{
	struct sl_verbs *verbs = choice->verbs;
	struct sl_adapter *adapter = verbs->adapters;
	struct sl_port *port = &verbs->ports[verbs->port_total];
	char reason[SL_REASON_SIZE];
	int status = 0;

	while (adapter->context && strcmp(adapter->name, chosen->device) != 0)
		adapter++;
	if (!adapter->context) {
		memcpy(adapter->name, chosen->device, sizeof(adapter->name));
		adapter->standby = false;
		status = sl_adapter_open(verbs, adapter, reason);
		verbs->adapter_count += !status;
	}
	if (status) {
		each_report (report, choice->survey)
			if (!strcmp(report->device, adapter->name))
				pass_over(report, reason);
		snprintf(choice->why, choice->why_size, "cannot use %s: %s", adapter->name, reason);
		return status == -ENODEV ? -EAGAIN : status;
	}
	*port = (struct sl_port){ .adapter = adapter, .number = chosen->port };
	sl_port_refresh(verbs, port);
	verbs->speed = SL_MAX(verbs->speed, port->status.speed);
	verbs->port_total++;
	return 0;
}

/* Those that would have been chosen, for all that can be known of a port that is down. */
static void await_ports(struct choice *choice)
{
	struct sl_verbs *verbs = choice->verbs;

	each_report (report, choice->survey) {
		if (!report->down || !report->admitted || verbs->env->config.devices.exact ||
		    verbs->port_total == SL_MAX_PORTS || cost(report) != cost(choice->ports[0]))
			continue;
		report->awaited = !open_port(choice, report);
		if (report->awaited)
			sl_adapter_stand_by(verbs, verbs->ports[verbs->port_total - 1].adapter);
	}
}

static const char *why_left_out(const struct choice *choice, const struct sl_port_report *report)
{
	if (choice->verbs->env->config.devices.exact || cost(report) == cost(choice->ports[0]))
		return "this process has as many ports as it can use";
	if (choice->ports[0]->infiniband && !report->infiniband)
		return "InfiniBand is preferred to Ethernet";
	return report->slow ? "another port is more than twice as fast"
	                    : "another adapter is nearer to this process";
}

/* Trying out an adapter takes milliseconds, so only the chosen ones are tried. */
int sl_choose_ports(struct sl_verbs *verbs, struct sl_survey *survey, char *why, size_t why_size)
{
	struct choice choice = {
		.verbs = verbs, .survey = survey, .why = why, .why_size = why_size
	};
	int status = list_ports(verbs, survey);

	if (status) {
		snprintf(why, why_size, "cannot list the RDMA adapters: %s", strerror(-status));
		return status;
	}
	do {
		while (verbs->adapter_count)
			sl_adapter_close(verbs, &verbs->adapters[--verbs->adapter_count]);
		verbs->port_total = verbs->speed = choice.count = 0;
		status = make_choice(&choice);
		for (unsigned i = 0; i < choice.count && !status; i++)
			status = open_port(&choice, choice.ports[i]);
		each_report (report, survey) {
			if (status)
				report->rail = -1;
			else if (report->rail < 0)
				pass_over(report, why_left_out(&choice, report));
		}
	} while (status == -EAGAIN);
	verbs->base.port_count = verbs->port_total;
	if (!status)
		await_ports(&choice);
	return status;
}

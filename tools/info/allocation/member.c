/* member.c: describes a node, and times one of its rails against a partner's. */
#include <errno.h>
#include <limits.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "../probes.h"
#include "allocation.h"

#define SMALL 8
#define FIRST_SIZE (32 * SL_KIB)
#define LARGEST (16 * SL_MIB)
#define MOST_TRIPS 200
#define LEAST_PASSES 3
#define TIME_FOR_TRIPS (50 * SL_MILLISECOND)
#define TIME_FOR_PASSES (250 * SL_MILLISECOND)
/* No message is so long that a link that works takes this many seconds. */
#define SILENCE 5

struct trial {
	sluice_context *context;
	sluice_endpoint *endpoint;
	sluice_peer peer;
	uint8_t *pattern, *incoming;
	size_t received;
	int status; /* the first error, after which nothing more is tried */
};

static json_t *describe_port(const struct sl_node *node, const struct sl_port_report *port)
{
	const char *kind = port->infiniband ? "InfiniBand" : "RoCE";

	return json_pack("{so ss so so so sb si ss?}", "name",
	                 json_sprintf("%s:%u", port->device, port->port), "kind", kind, "key",
	                 json_sprintf("%s:%u %s", port->device, port->port, kind), "device",
	                 json_sprintf("%s:%u", port->device, port->port), "gid",
	                 json_sprintf("%u", port->gid_index), "wanted",
	                 sl_port_serves_ranks(node, port) || port->awaited, "speed_mbps",
	                 port->speed, "fault", port->mtu ? NULL : port->passed_over);
}

static json_t *describe_rails(const struct sl_node *node)
{
	json_t *rails = json_array();

	for (unsigned i = 0; node->env.config.devices.verbs && i < node->survey.count; i++)
		if (node->survey.ports[i].admitted)
			json_array_append_new(rails, describe_port(node, &node->survey.ports[i]));
	if (!node->tcp_status)
		json_array_append_new(
			rails,
			json_pack("{ss ss ss so sb si}", "name", "tcp", "kind", "TCP", "key", "tcp",
		                  "device", json_sprintf("tcp:%s", node->tcp.interfaces[0].name),
		                  "wanted", true, "speed_mbps", node->tcp.interfaces[0].speed));
	return rails;
}

/* What sluice-info --check would fail the node's devices for, or NULL. */
static json_t *device_fault(const struct sl_node *node)
{
	const struct sl_finding findings[] = { sl_probe_ports(node), sl_probe_interfaces(node) };
	json_t *fault = json_null();

	for (size_t i = 0; i < SL_LENGTH(findings); i++) {
		if (findings[i].result == SL_FAILED && json_is_null(fault))
			fault = sl_text_value(findings[i].detail);
		free(findings[i].detail);
	}
	return fault;
}

json_t *sl_describe_node(const struct sl_node *node, int rank)
{
	json_t *settings = json_object(), *origins = json_object();
	char name[HOST_NAME_MAX + 1] = "";
	struct sl_knob_info knob;

	gethostname(name, sizeof(name) - 1);
	json_object_set_new(settings, "release", json_string(sluice_version()));
	for (size_t i = 0; sl_config_describe(&node->env.config, i, &knob); i++) {
		char *origin = sl_knob_origin(node, i);

		json_object_set_new(settings, knob.name, sl_text_value(knob.value));
		json_object_set_new(origins, knob.name, sl_text_value(origin));
		free(origin);
	}
	return json_pack("{so si sb so so so so}", "node", sl_text_value(name), "rank", rank,
	                 "valid", node->knobs_valid, "fault", device_fault(node), "settings",
	                 settings, "origins", origins, "rails", describe_rails(node));
}

json_t *sl_rail_by_key(const json_t *node, const char *key)
{
	sl_each (rail, json_object_get(node, "rails"))
		if (sl_has_text(rail, "key", key))
			return rail;
	return NULL;
}

/* Returns the answer to an order to open. */
static json_t *open_trial(struct trial *trial, const json_t *rail)
{
	char *devices = sl_format("SLUICE_DEVICES=%s", sl_text_in(rail, "device"));
	char *gid = sl_format("SLUICE_GID_INDEX=%s", sl_text_in(rail, "gid"));
	const char *const settings[] = { devices,
		                         gid,
		                         "SLUICE_CONNECT_AFTER=0",
		                         "SLUICE_ATOMICS=auto",
		                         "SLUICE_CLOSE_TIMEOUT=200ms",
		                         "SLUICE_LOG=error",
		                         NULL };
	const struct sluice_context_attr attr = { .size = sizeof(attr), .settings = settings };
	uint8_t address[SLUICE_ADDRESS_SIZE];
	sluice_region *region;
	json_t *bytes;

	trial->status = sluice_context_open(&attr, &trial->context);
	free(devices);
	free(gid);
	if (!trial->status)
		trial->status = sluice_endpoint_open(trial->context, NULL, &trial->endpoint);
	if (trial->status)
		return json_pack("{so}", "error",
		                 json_sprintf("cannot open it: %s", strerror(-trial->status)));
	/* Under a low limit on locked memory this fails, and the transfers do as a job's would. */
	sluice_region_register(
		trial->context, trial->pattern, 2 * LARGEST,
		SLUICE_READ | SLUICE_WRITE | SLUICE_REMOTE_READ | SLUICE_REMOTE_WRITE, &region);
	sluice_endpoint_address(trial->endpoint, address);
	bytes = json_array();
	for (size_t i = 0; i < sizeof(address); i++)
		json_array_append_new(bytes, json_integer(address[i]));
	return json_pack("{so}", "address", bytes);
}

static void close_trial(struct trial *trial)
{
	sluice_endpoint_close(trial->endpoint);
	sluice_context_close(trial->context);
	trial->endpoint = NULL;
	trial->context = NULL;
}

/* For the one operation that was posted with this result. */
static void complete(struct trial *trial, int posted)
{
	const uint64_t deadline = sl_in_seconds(SILENCE);
	struct sluice_completion done = { 0 };
	int count = posted;

	for (unsigned polls = 1; !count; polls++) {
		count = sluice_poll(trial->endpoint, &done, 1, sizeof(done));
		if (!count && polls % 64 == 0 && sl_in_seconds(0) > deadline)
			count = -ETIMEDOUT;
	}
	trial->status = count < 0 ? count : done.status;
	trial->received = trial->status ? 0 : done.length;
}

static void send_bytes(struct trial *trial, size_t size)
{
	if (!trial->status)
		complete(trial, sluice_send(trial->endpoint, trial->peer, trial->pattern, size, 0,
		                            0, 0, NULL));
}

static size_t receive_bytes(struct trial *trial)
{
	if (!trial->status)
		complete(trial, sluice_recv(trial->endpoint, trial->peer, trial->incoming, LARGEST,
		                            0, 0, 0, NULL));
	return trial->status ? 0 : trial->received;
}

/* Answers each message at once, and a long one again when it has been checked. An empty one ends.
 */
static void echo(struct trial *trial)
{
	for (size_t size; (size = receive_bytes(trial));) {
		send_bytes(trial, SMALL);
		if (memcmp(trial->incoming, trial->pattern, size) != 0)
			trial->status = -EBADMSG;
		memset(trial->incoming, 0, size);
		if (size > SMALL)
			send_bytes(trial, SMALL);
	}
}

static double seconds_for(struct trial *trial, size_t size)
{
	const uint64_t start = sl_in_seconds(0);
	uint64_t end;

	send_bytes(trial, size);
	receive_bytes(trial);
	end = sl_in_seconds(0);
	if (size > SMALL)
		receive_bytes(trial);
	return (double)(end - start + 1) / SL_SECOND;
}

/* The best of each counts, since noise only ever slows a link. */
static json_t *measure(struct trial *trial)
{
	double trip = seconds_for(trial, SMALL), rate = 0;
	uint64_t end = sl_in_seconds(0) + TIME_FOR_TRIPS;
	size_t size = FIRST_SIZE;

	for (int i = 0; i < MOST_TRIPS && (i < LEAST_PASSES || sl_in_seconds(0) < end); i++)
		trip = fmin(trip, seconds_for(trial, SMALL));
	end = sl_in_seconds(0) + TIME_FOR_PASSES;
	for (int i = 0; !trial->status && (i < LEAST_PASSES || sl_in_seconds(0) < end); i++) {
		const double seconds = seconds_for(trial, size);

		rate = fmax(rate, (double)size / seconds);
		if (size < LARGEST && seconds * SL_SECOND < (double)TIME_FOR_PASSES / 4)
			size *= 2;
	}
	send_bytes(trial, 0);
	return json_pack("{sf sf}", "latency_us", trip / 2 * 1e6, "mb_per_s", rate / 1e6);
}

static const char *explain(int status)
{
	if (status == -ETIMEDOUT)
		return SL_NO_ANSWER;
	return status == -EBADMSG ? "wrong bytes arrived" : strerror(-status);
}

/* Returns the answer to an order to run. */
static json_t *run_trial(struct trial *trial, const json_t *order)
{
	uint8_t address[SLUICE_ADDRESS_SIZE];
	json_t *figures;

	for (size_t i = 0; i < sizeof(address); i++)
		address[i] = (uint8_t)json_integer_value(
			json_array_get(json_object_get(order, "address"), i));
	trial->status =
		trial->endpoint ? sluice_peer_add(trial->endpoint, address, &trial->peer) : -EINVAL;
	if (!sl_flag_in(order, "first"))
		echo(trial);
	figures = measure(trial);
	if (sl_flag_in(order, "first"))
		echo(trial);
	if (!trial->status)
		return figures;
	json_decref(figures);
	return json_pack("{ss}", "error", explain(trial->status));
}

void sl_follow(int sock)
{
	struct trial trial = { .pattern = sl_must(calloc(2, LARGEST)) };

	trial.incoming = trial.pattern + LARGEST;
	for (size_t i = 0; i < LARGEST; i++)
		trial.pattern[i] = (uint8_t)(i % 251 + 1);
	/* An endpoint stays open until the next order, by when its partner has finished too. */
	for (json_t *order; (order = sl_hear(sock, SL_NEVER)); json_decref(order)) {
		const json_t *rail = json_object_get(order, "open");

		if (rail)
			close_trial(&trial);
		sl_tell(sock, rail ? open_trial(&trial, rail) : run_trial(&trial, order));
	}
	close_trial(&trial);
	free(trial.pattern);
}

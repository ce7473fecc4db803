/* loopback.c: a small and a large message between two endpoints, through the public API. */
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include <sluice.h>

#include "../common/tool.h"
#include "probes.h"

#define SMALL 8
#define LARGE (1 << 20)
#define TIMEOUT (10 * SL_SECOND)

/* Returns 0 once each endpoint has completed one operation. */
static int await_both(sluice_endpoint *const ends[2])
{
	const uint64_t deadline = sl_linux.now(&sl_linux) + TIMEOUT;

	for (int turn = 0, left = 2; left; turn = !turn) {
		struct sluice_completion done;
		const int count = sluice_poll(ends[turn], &done, 1, sizeof(done));

		if (count < 0 || (count && done.status))
			return count < 0 ? count : done.status;
		if (sl_linux.now(&sl_linux) > deadline)
			return -ETIMEDOUT;
		left -= count;
	}
	return 0;
}

static int transfer(sluice_endpoint *const ends[2], uint8_t *buffers, size_t length)
{
	uint8_t address[SLUICE_ADDRESS_SIZE], *out = buffers, *in = buffers + LARGE;
	sluice_peer peer;
	int status = sluice_endpoint_address(ends[1], address);

	for (size_t i = 0; i < length; i++)
		out[i] = (uint8_t)(i % 251 + 1);
	if (!status)
		status = sluice_peer_add(ends[0], address, &peer);
	if (!status)
		status = sluice_recv(ends[1], SLUICE_ANY_PEER, in, length, 0, 0, 0, NULL);
	if (!status)
		status = sluice_send(ends[0], peer, out, length, 0, 0, 0, NULL);
	if (!status)
		status = await_both(ends);
	return !status && memcmp(in, out, length) != 0 ? -EBADMSG : status;
}

struct sl_finding sl_probe_loopback(const char *device)
{
	char *devices = sl_format("SLUICE_DEVICES=%s", device);
	const char *const settings[] = { devices, "SLUICE_CLOSE_TIMEOUT=1", NULL };
	const struct sluice_context_attr attr = { .size = sizeof(attr), .settings = settings };
	uint8_t *buffers = sl_must(calloc(2, LARGE));
	sluice_endpoint *ends[2] = { NULL, NULL };
	sluice_context *context = NULL;
	const char *step = "starting";
	int status;

	/* This traffic is no part of the job that the check runs in. */
	setenv("SLUICE_STATS", "", 1);
	status = sluice_context_open(&attr, &context);

	for (int i = 0; i < 2 && !status; i++)
		status = sluice_endpoint_open(context, NULL, &ends[i]);
	if (!status) {
		step = "a small message";
		status = transfer(ends, buffers, SMALL);
	}
	if (!status) {
		step = "a large message";
		status = transfer(ends, buffers, LARGE);
	}
	for (int i = 0; i < 2; i++)
		if (ends[i])
			sluice_endpoint_close(ends[i]);
	if (context)
		sluice_context_close(context);
	free(buffers);
	free(devices);
	if (status)
		return SL_FAIL(
			"cure the failures above first; then SLUICE_LOG=debug shows each step. "
			"Check the firewall: for UDP port 4791 on RoCE, and for SLUICE_TCP_PORTS "
			"on TCP",
			"%s failed: %s", step, strerror(-status));
	return SL_PASS("8 B and 1 MiB arrived whole");
}

#include "rank.h"

#include <stdarg.h>
#include <stdio.h>

#include "audit.h"
#include "fabric/gpu.h"
#include "transport/context.h"
#include "transport/endpoint.h"
#include "world/descriptor.h"

void sim_rank_audit(const struct sim_rank *rank)
{
	const char *broken = rank->endpoint ? sim_link_audit(&rank->endpoint->link) : NULL;

	sim_require(!broken, "rank %u broke an invariant: %s", rank->process.number, broken);
}

static void require_woken(struct sim_process *reader)
{
	const sluice_endpoint *endpoint =
		reader ? SL_OWNER(reader, struct sim_rank, process)->endpoint : NULL;

	if (!endpoint || !endpoint->waiting.sleepers)
		return;
	sim.tallies.oversubscribed_woken += !endpoint->link.attr.may_sleep;
	sim_require(sim_descriptor_readable(endpoint->waiting.poller),
	            "rank %u has written to rank %u, and left it asleep", sim.process->number,
	            reader->number);
}

/* A store to shared memory is no call, so the node has to be told, or the reader would idle on. */
void sim_rank_show_writes(struct sim_rank *rank)
{
	const uint64_t none = (uint64_t)SL_COUNTS_START.both << 32 | SL_COUNTS_START.both;
	const struct sl_link *link;

	if (!rank->context || !sl_domain_with(&rank->context->domains, SL_CAP_MAPPED) ||
	    sl_list_empty(&rank->context->endpoints))
		return;
	link = &SL_OWNER(rank->context->endpoints.next, sluice_endpoint, in_context)->link;
	sl_list_each (node, &link->contacted) {
		const struct sl_peer *peer = SL_OWNER(node, struct sl_peer, contacted);
		uint64_t written =
			((uint64_t)peer->credits.spent.both << 32 | peer->credits.reported.both) ^
			none;

		if (!sl_peer_can(peer, SL_CAP_MAPPED))
			continue;
		if (written != rank->written[peer->index])
			require_woken(sim_node_note_write(peer->contact.endpoint));
		rank->written[peer->index] = written;
	}
}

static void after_turn(struct sim_process *process)
{
	sim_rank_show_writes(SL_OWNER(process, struct sim_rank, process));
}

static void wake_service(void *argument)
{
	struct sim_rank *rank = argument;

	sim_timer_set(&rank->service, 100 + sim_spread(rank->service_lag));
}

static void serve(struct sim_timer *timer)
{
	struct sim_rank *rank = SL_OWNER(timer, struct sim_rank, service);
	struct sim_process *outer = sim.process;
	uint64_t deadline;

	if (sim_process_defers(&rank->process, timer))
		return;
	sim.process = &rank->process;
	deadline = sl_service_step(rank->context, 0);
	sim_rank_show_writes(rank);
	sim.process = outer;
	if (rank->audits_service)
		sim_rank_audit(rank);
	if (deadline <= sim.now || sim_descriptor_readable(rank->context->service.poller))
		wake_service(rank);
	else if (deadline != SL_NEVER)
		sim_timer_set(timer, deadline - sim.now + sim_spread(rank->service_lag));
}

void sim_rank_init(struct sim_rank *rank, unsigned number, struct sim_host *host)
{
	*rank = (struct sim_rank){ .service.fire = serve };
	sim_process_init(&rank->process, number, host, &sim_verbs);
	rank->process.system.shm = &sim_shm;
	rank->process.system.tcp = &sim_tcp;
	rank->process.after_turn = after_turn;
	sim_rank_set(rank, "DEVICES=verbs");
	sim_rank_set(rank, "IDLE=spin");
}

void sim_rank_set(struct sim_rank *rank, const char *format, ...)
{
	char *setting = rank->settings[rank->setting_count];
	va_list arguments;
	int prefix;

	sim_require(++rank->setting_count < SIM_SETTINGS_MAX, "too many settings");
	prefix = sprintf(setting, "SLUICE_");
	va_start(arguments, format);
	vsnprintf(setting + prefix, sizeof(rank->settings[0]) - prefix, format, arguments);
	va_end(arguments);
}

int sim_rank_open(struct sim_rank *rank, const struct sluice_endpoint_attr *attr)
{
	const char *settings[SIM_SETTINGS_MAX] = { 0 };
	int error;

	for (unsigned i = 0; i < rank->setting_count; i++)
		settings[i] = rank->settings[i];
	error = sl_context_open(&rank->process.system, settings, &rank->context);
	if (error) {
		rank->context = NULL;
	} else {
		sim_descriptor_watch(rank->context->service.poller, wake_service, rank);
		wake_service(rank);
		error = sluice_endpoint_open(rank->context, attr, &rank->endpoint);
	}
	if (error) {
		rank->endpoint = NULL;
		sim_rank_close_context(rank);
	}
	return error;
}

int sim_rank_close_endpoint(struct sim_rank *rank)
{
	sluice_endpoint *endpoint = rank->endpoint;

	rank->endpoint = NULL;
	return sluice_endpoint_close(endpoint);
}

void sim_rank_close_context(struct sim_rank *rank)
{
	int error = rank->context ? sluice_context_close(rank->context) : 0;

	sim_require(!error, "rank %u cannot close its context: error %d", rank->process.number,
	            error);
	rank->context = NULL;
	sim_timer_cancel(&rank->service);
	sim_fabric_check_released(&rank->process);
	sim_gpu_check_released(&rank->process);
	sim_process_check_clean(&rank->process);
}

void sim_rank_kill(struct sim_rank *rank)
{
	sim_trace("rank %lu is killed", rank->process.number);
	rank->process.idler = NULL;
	sim_fabric_unplug(&rank->process);
	sim_process_reap(&rank->process);
	sim_timer_cancel(&rank->service);
	rank->context = NULL;
	rank->endpoint = NULL;
}

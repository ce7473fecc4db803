/* verbs.c: the device's table; opens, suspends, resumes and closes a context's ports. */
#include <stdio.h>

#include "base/tuning.h"
#include "device/verbs/rail.h"

/* Older kernels would give the parent a copy of a registered page that it writes after a fork.
 * This must come before the first queue is made. */
static void protect_from_fork(struct sl_verbs *verbs)
{
	const struct sl_verbs_calls *calls = &verbs->calls;

	if (calls->is_fork_initialized && calls->is_fork_initialized() != IBV_FORK_DISABLED)
		return;
	if (calls->fork_init && calls->fork_init())
		sl_warn(verbs->env,
		        "fork() may corrupt messages, since other code in this process "
		        "registered memory first; set RDMAV_FORK_SAFE=1 if the program forks");
}

void sl_verbs_lock_all(struct sl_verbs *verbs)
{
	pthread_mutex_lock(&verbs->memory_lock);
	pthread_mutex_lock(&verbs->status_lock);
}

void sl_verbs_unlock_all(struct sl_verbs *verbs)
{
	pthread_mutex_unlock(&verbs->status_lock);
	pthread_mutex_unlock(&verbs->memory_lock);
}

static void close_adapters(struct sl_verbs *verbs)
{
	sl_memory_unpin_all(verbs);
	for (unsigned i = 0; i < verbs->adapter_count; i++)
		sl_adapter_close(verbs, &verbs->adapters[i]);
}

static void close_domain(struct sl_domain *domain)
{
	struct sl_verbs *verbs = sl_verbs(domain);

	close_adapters(verbs);
	sl_topology_close(verbs->topology);
	pthread_mutex_destroy(&verbs->memory_lock);
	pthread_mutex_destroy(&verbs->status_lock);
	sl_free(verbs->env, verbs);
}

static int open_surveyed(const struct sl_env *env, struct sl_survey *survey,
                         struct sl_verbs **opened, char *why, size_t why_size)
{
	struct sl_verbs *verbs = survey ? sl_zalloc(env, sizeof(*verbs)) : NULL;
	int status = 0;

	if (!verbs) {
		snprintf(why, why_size, "there is no memory to open the RDMA adapters");
		return -ENOMEM;
	}
	verbs->base.ops = &sl_verbs_device;
	verbs->env = env;
	verbs->relaxed_ordering =
		sl_config_or(env->config.relaxed_ordering, sl_gains_from_relaxed_ordering());
	sl_budget_open(verbs);
	pthread_mutex_init(&verbs->memory_lock, NULL);
	pthread_mutex_init(&verbs->status_lock, NULL);
	sl_list_init(&verbs->registrations);
	if (env->system->verbs)
		verbs->calls = *env->system->verbs;
	else
		status = sl_verbs_load_calls(&verbs->calls, why, why_size);
	if (!status) {
		protect_from_fork(verbs);
		status = sl_choose_ports(verbs, survey, why, why_size);
	}
	if (status)
		close_domain(&verbs->base);
	else
		*opened = verbs;
	return status;
}

static void report_adapters(const struct sl_verbs *verbs, struct sl_survey *survey)
{
	const struct sl_config *config = &verbs->env->config;

	survey->sharers = verbs->sharers;
	survey->relaxed_ordering = verbs->relaxed_ordering;
	for (struct sl_port_report *report = survey->ports; report < survey->ports + survey->count;
	     report++) {
		const struct sl_port *port = report->rail < 0 ? NULL : &verbs->ports[report->rail];

		if (!port)
			continue;
		report->max_inline = port->adapter->max_inline;
		report->declares_operations = port->adapter->declares_operations;
		report->shares_receives = sl_adapter_shares_receives(verbs, port->adapter);
		report->connections = sl_budget_connections(
			verbs, port,
			sl_own_receive_bytes(
				verbs, port->adapter,
				sl_config_or(config->vbuf_size, sl_verbs_device.vbuf_size)));
	}
}

int sl_verbs_survey(const struct sl_env *env, struct sl_survey *survey, char *why, size_t why_size)
{
	struct sl_verbs *verbs;
	int status;

	survey->count = 0;
	status = open_surveyed(env, survey, &verbs, why, why_size);
	if (status)
		return status;
	report_adapters(verbs, survey);
	close_domain(&verbs->base);
	return 0;
}

static void log_port(const struct sl_env *env, const struct sl_port_report *port)
{
	if (port->rail < 0)
		sl_info(env, "%s port %u is passed over: %s", port->device, port->port,
		        port->passed_over);
	else
		sl_info(env, "%s port %u is rail %d: %s, GID %s at index %u, MTU %u", port->device,
		        port->port, port->rail, port->link, port->gid, port->gid_index, port->mtu);
}

/* The kernel's word, which holds without the library or its provider. */
static bool has_adapter(const struct sl_system *system)
{
	char name[64];

	return system->read_file(system, "/sys/class/infiniband_verbs/uverbs0/ibdev", name,
	                         sizeof(name));
}

static int open_domain(const struct sl_env *env, struct sl_domain **domain, char *why,
                       size_t why_size)
{
	struct sl_survey *survey;
	struct sl_verbs *verbs;
	int status;

	snprintf(why, why_size, "SLUICE_DEVICES leaves it out; set it to auto");
	if (!env->config.devices.verbs)
		return 0;
	survey = sl_zalloc(env, sizeof(*survey));
	status = open_surveyed(env, survey, &verbs, why, why_size);
	if (!status) {
		for (unsigned i = 0; i < survey->count; i++)
			log_port(env, &survey->ports[i]);
		sl_topology_prefer(verbs->topology, verbs->ports[0].adapter->name);
		*domain = &verbs->base;
	} else if (status == -ENODEV && env->config.devices.automatic &&
	           env->config.atomics != SL_ATOMICS_ADAPTER) {
		sl_info(env, "using no adapter: %s", why);
		status = survey->count || has_adapter(env->system) ? SL_PASSED_OVER : 0;
	} else {
		sl_error(env, "%s", why);
	}
	sl_free(env, survey);
	return status;
}

static void suspend(struct sl_domain *domain)
{
	struct sl_verbs *verbs = sl_verbs(domain);

	sl_verbs_lock_all(verbs);
	close_adapters(verbs);
	sl_verbs_unlock_all(verbs);
}

/* An adapter that has gone meanwhile only costs its rails, as if it had died in use. */
static int reopen_adapters(struct sl_verbs *verbs)
{
	unsigned opened = 0;

	for (unsigned i = 0; i < verbs->adapter_count; i++) {
		struct sl_adapter *adapter = &verbs->adapters[i];
		char why[SL_REASON_SIZE];
		int status = adapter->context ? 0 : sl_adapter_open(verbs, adapter, why);

		if (!status) {
			opened++;
			continue;
		}

		bool fatal = status != -ENODEV || (!opened && i + 1 == verbs->adapter_count);

		sl_log(verbs->env, fatal ? SLUICE_LOG_ERROR : SLUICE_LOG_WARN,
		       "cannot resume on %s: %s", adapter->name, why);
		if (fatal)
			return status;
	}
	return 0;
}

static int resume(struct sl_domain *domain)
{
	struct sl_verbs *verbs = sl_verbs(domain);

	sl_verbs_lock_all(verbs);

	int status = reopen_adapters(verbs);

	if (!status)
		status = sl_memory_pin_all(verbs);
	if (status)
		close_adapters(verbs);
	for (unsigned i = 0; i < verbs->port_total && !status; i++) {
		struct sl_port *port = &verbs->ports[i];
		struct sl_rail_address last = port->status.address;

		/* The process may have moved to another host, so any kind of GID will do. */
		port->status.address = (struct sl_rail_address){ 0 };
		sl_port_refresh(verbs, port);
		/* Peers must find a port that is down in the new address, to wait for it there. */
		if (port->status.fault)
			port->status.address = last;
	}
	sl_verbs_unlock_all(verbs);
	return status;
}

static enum sl_atomicity atomicity(struct sl_domain *domain)
{
	struct sl_verbs *verbs = sl_verbs(domain);
	enum sl_atomicity weakest = SL_ATOMIC_GLOBAL;

	for (unsigned i = 0; i < verbs->adapter_count; i++) {
		if (verbs->adapters[i].attr.atomic_cap == IBV_ATOMIC_HCA)
			weakest = SL_ATOMIC_ADAPTER;
		else if (verbs->adapters[i].attr.atomic_cap != IBV_ATOMIC_GLOB)
			return SL_ATOMIC_NONE;
	}
	return weakest;
}

const struct sl_device sl_verbs_device = {
	.name = "verbs",
	.caps = SL_CAP_RDMA | SL_CAP_FAILOVER,
	.vbuf_size = 8 * SL_KIB + 2 * (size_t)SL_CACHE_LINE,
	.vbuf_max = 2048,
	.ring_slot_size = 2 * SL_KIB + 2 * (size_t)SL_CACHE_LINE,
	.open_domain = open_domain,
	.close_domain = close_domain,
	.open_rail = sl_verbs_open_rail,
	.alloc = sl_verbs_alloc,
	.free = sl_verbs_free,
	.report_refusal = sl_verbs_report_refusal,
	.send_datagram = sl_datagram_send,
	.receive_datagram = sl_datagram_receive,
	.listen = sl_datagrams_listen,
	.affinity = sl_port_affinity,
	.open_lane = sl_lane_open,
	.connect_lane = sl_lane_connect,
	.close_lane = sl_lane_close,
	.next_event = sl_rail_next_event,
	.arm = sl_verbs_arm,
	.close = sl_verbs_close_rail,
	.suspend = suspend,
	.resume = resume,
	.event_fd = sl_verbs_event_fd,
	.read_events = sl_verbs_read_events,
	.register_memory = sl_verbs_register,
	.register_gpu = sl_verbs_register_gpu,
	.deregister_memory = sl_verbs_deregister,
	.pins_pages = sl_verbs_pins_pages,
	.atomicity = atomicity,
	.stop_lane = sl_verbs_stop_lane,
};

/* verbs.c: opens, suspends, resumes and closes a context's set of ports. */
#include "device/verbs/verbs.h"

#include <stdio.h>
#include <string.h>

#include "device/verbs/choice.h"
#include "device/verbs/memory.h"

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

static int out_of_memory(char *why, size_t why_size)
{
	snprintf(why, why_size, "there is no memory to open the RDMA adapters");
	return -ENOMEM;
}

static int open_surveyed(const struct sl_env *env, struct sl_survey *survey,
                         struct sl_verbs **opened, char *why, size_t why_size)
{
	struct sl_verbs *verbs = sl_zalloc(env, sizeof(*verbs));
	int status = 0;

	survey->count = 0;
	if (!verbs)
		return out_of_memory(why, why_size);
	verbs->base.ops = &sl_verbs_device;
	verbs->env = env;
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
		sl_verbs_close(&verbs->base);
	else
		*opened = verbs;
	return status;
}

static void log_survey(const struct sl_env *env, const struct sl_survey *survey)
{
	for (const struct sl_port_report *port = survey->ports;
	     port < survey->ports + survey->count; port++) {
		if (port->rail < 0)
			sl_info(env, "%s port %u is passed over: %s", port->device, port->port,
			        port->passed_over);
		else
			sl_info(env, "%s port %u is rail %d: %s, GID %s at index %u, MTU %u",
			        port->device, port->port, port->rail, port->link, port->gid,
			        port->gid_index, port->mtu);
	}
}

int sl_verbs_open(const struct sl_env *env, struct sl_domain **domain, char *why, size_t why_size)
{
	struct sl_survey *survey = sl_alloc(env, sizeof(*survey));
	struct sl_verbs *verbs;

	if (!survey)
		return out_of_memory(why, why_size);

	int status = open_surveyed(env, survey, &verbs, why, why_size);

	if (!status) {
		log_survey(env, survey);
		sl_topology_prefer(verbs->topology, verbs->ports[0].adapter->name);
		*domain = &verbs->base;
	}
	sl_free(env, survey);
	return status;
}

int sl_verbs_survey(const struct sl_env *env, struct sl_survey *survey, char *why, size_t why_size)
{
	struct sl_verbs *verbs;
	int status = open_surveyed(env, survey, &verbs, why, why_size);

	if (!status)
		sl_verbs_close(&verbs->base);
	return status;
}

static void lock_all(struct sl_verbs *verbs)
{
	pthread_mutex_lock(&verbs->memory_lock);
	pthread_mutex_lock(&verbs->status_lock);
}

static void unlock_all(struct sl_verbs *verbs)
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

void sl_verbs_close(struct sl_domain *domain)
{
	struct sl_verbs *verbs = sl_verbs(domain);

	close_adapters(verbs);
	sl_topology_close(verbs->topology);
	pthread_mutex_destroy(&verbs->memory_lock);
	pthread_mutex_destroy(&verbs->status_lock);
	sl_free(verbs->env, verbs);
}

void sl_verbs_suspend(struct sl_domain *domain)
{
	struct sl_verbs *verbs = sl_verbs(domain);

	lock_all(verbs);
	close_adapters(verbs);
	unlock_all(verbs);
}

/* An adapter that has gone meanwhile only costs its rails, as if it had died in use. */
static int reopen_adapters(struct sl_verbs *verbs)
{
	unsigned opened = 0;

	for (unsigned i = 0; i < verbs->adapter_count; i++) {
		struct sl_adapter *adapter = &verbs->adapters[i];
		char why[256];
		int status =
			adapter->context ? 0 : sl_adapter_open(verbs, adapter, why, sizeof(why));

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

int sl_verbs_resume(struct sl_domain *domain)
{
	struct sl_verbs *verbs = sl_verbs(domain);

	lock_all(verbs);

	int status = reopen_adapters(verbs);

	if (!status)
		status = sl_memory_pin_all(verbs);
	if (status)
		close_adapters(verbs);
	for (unsigned i = 0; i < verbs->base.port_count && !status; i++) {
		struct sl_port *port = &verbs->ports[i];
		struct sl_rail_address last = port->status.address;

		/* The process may have moved to another host, so any kind of GID will do. */
		port->status.address = (struct sl_rail_address){ 0 };
		sl_port_refresh(verbs, port);
		/* Peers must find a port that is down in the new address, to wait for it there. */
		if (port->status.fault)
			port->status.address = last;
	}
	unlock_all(verbs);
	return status;
}

enum sl_atomicity sl_verbs_atomicity(struct sl_domain *domain)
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

/* memory.c: registers ranges on the adapters, and remembers them across a suspend. */
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "device/verbs/verbs.h"

/* The least limit under which the default settings work. */
#define WORKING_LIMIT (8 * SL_MIB)

struct registration {
	struct sl_keys keys;
	struct sl_list node;
	void *start;
	size_t length;
	unsigned access;
	bool own;                      /* Sluice's buffers are always busy: never paged on demand */
	const struct sl_adapter *only; /* NULL: every adapter */
	bool on_gpu;                   /* it locks none of the host's memory */
	int dmabuf;                    /* of such a range, or -1 */
	uint64_t dmabuf_offset;
	size_t pinned;
	struct ibv_mr *regions[SL_MAX_PORTS]; /* by adapter */
};

static int access_flags(const struct sl_verbs *verbs, const struct sl_adapter *adapter,
                        unsigned access)
{
	int flags = 0;

	if (access & (SL_ACCESS_LOCAL_WRITE | SL_ACCESS_REMOTE_WRITE | SL_ACCESS_REMOTE_ATOMIC))
		flags |= IBV_ACCESS_LOCAL_WRITE;
	if (access & SL_ACCESS_REMOTE_READ)
		flags |= IBV_ACCESS_REMOTE_READ;
	if (access & SL_ACCESS_REMOTE_WRITE)
		flags |= IBV_ACCESS_REMOTE_WRITE;
	if (access & SL_ACCESS_REMOTE_ATOMIC && adapter->attr.atomic_cap != IBV_ATOMIC_NONE)
		flags |= IBV_ACCESS_REMOTE_ATOMIC;
	if (verbs->relaxed_ordering && !(access & SL_ACCESS_POLLED))
		flags |= IBV_ACCESS_RELAXED_ORDERING;
	return flags;
}

static bool suits_paging(const struct sl_verbs *verbs, const struct sl_adapter *adapter,
                         const struct registration *range)
{
	const struct sl_system *system = verbs->env->system;
	uint32_t needed = IBV_ODP_SUPPORT_SEND | IBV_ODP_SUPPORT_WRITE | IBV_ODP_SUPPORT_READ;

	if (range->access & SL_ACCESS_REMOTE_ATOMIC)
		needed |= IBV_ODP_SUPPORT_ATOMIC;
	/* An unmapped range would register, and then break the queue pair that touched it. */
	return (adapter->on_demand & needed) == needed && !range->own &&
	       !(range->access & SL_ACCESS_POLLED) &&
	       system->is_mapped(system, range->start, range->length);
}

static struct ibv_mr *register_on(struct sl_verbs *verbs, const struct sl_adapter *adapter,
                                  struct registration *range)
{
	const struct sl_verbs_calls *calls = &verbs->calls;
	int flags = access_flags(verbs, adapter, range->access);
	struct ibv_mr *region = NULL;

	/* The GPU's addresses are reserved by pages that nobody may touch. Without a peer-memory
	 * module, the kernel may force a way into those for a reader, who then gets zeros. */
	if (range->on_gpu && range->dmabuf < 0)
		return calls->reg_mr(adapter->pd, range->start, range->length,
		                     flags | IBV_ACCESS_LOCAL_WRITE);
	if (range->on_gpu)
		return calls->reg_dmabuf_mr(adapter->pd, range->dmabuf_offset, range->length,
		                            (uintptr_t)range->start, range->dmabuf, flags);
	if (suits_paging(verbs, adapter, range))
		region = calls->reg_mr(adapter->pd, range->start, range->length,
		                       flags | IBV_ACCESS_ON_DEMAND);
	if (!region) {
		region = calls->reg_mr(adapter->pd, range->start, range->length, flags);
		if (region) {
			range->pinned += range->length;
			sl_budget_count(verbs, (ssize_t)range->length, range->own);
		}
	} else if (calls->prefetch) {
		struct ibv_sge pages = { (uintptr_t)range->start, SL_MIN(range->length, INT32_MAX),
			                 region->lkey };

		calls->prefetch(adapter->pd,
		                flags & IBV_ACCESS_LOCAL_WRITE ? IBV_ADVISE_MR_ADVICE_PREFETCH_WRITE
		                                               : IBV_ADVISE_MR_ADVICE_PREFETCH,
		                &pages);
	}
	return region;
}

static void unpin(struct sl_verbs *verbs, struct registration *range)
{
	for (unsigned i = 0; i < verbs->adapter_count; i++) {
		if (range->regions[i])
			verbs->calls.dereg_mr(range->regions[i]);
		range->regions[i] = NULL;
	}
	sl_budget_count(verbs, -(ssize_t)range->pinned, range->own);
	range->pinned = 0;
}

/* A dead adapter answers everything with EIO, perhaps before its event has been read. */
static bool has_died(struct sl_verbs *verbs, const struct sl_adapter *adapter, int status)
{
	struct ibv_device_attr attr;

	return adapter->dead ||
	       (status == -EIO && verbs->calls.query_device(adapter->context, &attr) == EIO);
}

/* Where it is `optional`, an adapter that refuses the range leaves its ports without keys. */
static int pin(struct sl_verbs *verbs, struct registration *range, bool optional)
{
	for (unsigned i = 0; i < verbs->adapter_count; i++) {
		const struct sl_adapter *adapter = &verbs->adapters[i];

		if (!sl_adapter_is_alive(adapter) || adapter->standby || range->regions[i] ||
		    (range->only && range->only != adapter))
			continue;
		range->regions[i] = register_on(verbs, adapter, range);

		int status = range->regions[i] ? 0 : sl_verbs_errno();

		if (status && !optional && !has_died(verbs, adapter, status))
			return status;
	}
	for (unsigned port = 0; port < verbs->base.port_count + verbs->adopting; port++) {
		const struct ibv_mr *region =
			range->regions[verbs->ports[port].adapter - verbs->adapters];
		uint32_t lkey = region ? region->lkey : 0, rkey = region ? region->rkey : 0;

		/* While a port is added, other threads read the keys of those in use. */
		if (range->keys.lkey[port] != lkey || range->keys.rkey[port] != rkey) {
			range->keys.lkey[port] = lkey;
			range->keys.rkey[port] = rkey;
		}
	}
	return 0;
}

static int add_registration(struct sl_verbs *verbs, struct registration wanted,
                            struct sl_keys **keys)
{
	struct registration *range = sl_alloc(verbs->env, sizeof(*range));

	if (!range)
		return -ENOMEM;
	*range = wanted;
	pthread_mutex_lock(&verbs->memory_lock);

	int status = pin(verbs, range, false);

	if (status)
		unpin(verbs, range);
	else
		sl_list_append(&verbs->registrations, &range->node);
	pthread_mutex_unlock(&verbs->memory_lock);
	if (status)
		sl_free(verbs->env, range);
	else
		*keys = &range->keys;
	return status;
}

int sl_verbs_register(struct sl_domain *domain, void *start, size_t length, unsigned access,
                      struct sl_keys **keys)
{
	struct sl_verbs *verbs = sl_verbs(domain);

	return add_registration(
		verbs, (struct registration){ .start = start, .length = length, .access = access },
		keys);
}

int sl_verbs_register_gpu(struct sl_domain *domain, const struct sl_gpu_range *range,
                          unsigned access, struct sl_keys **keys)
{
	struct sl_verbs *verbs = sl_verbs(domain);
	struct registration wanted = { .start = range->start,
		                       .length = range->length,
		                       .access = access,
		                       .on_gpu = true,
		                       .dmabuf = range->dmabuf,
		                       .dmabuf_offset = range->offset };

	return range->dmabuf >= 0 && !verbs->calls.reg_dmabuf_mr
	               ? -EOPNOTSUPP
	               : add_registration(verbs, wanted, keys);
}

void sl_verbs_deregister(struct sl_domain *domain, struct sl_keys *keys)
{
	struct sl_verbs *verbs = sl_verbs(domain);
	struct registration *range = SL_OWNER(keys, struct registration, keys);

	pthread_mutex_lock(&verbs->memory_lock);
	sl_list_unlink(&range->node);
	unpin(verbs, range);
	pthread_mutex_unlock(&verbs->memory_lock);
	sl_free(verbs->env, range);
}

bool sl_verbs_pins_pages(const struct sl_keys *keys)
{
	return SL_OWNER(keys, const struct registration, keys)->pinned;
}

/* Whole pages, since registration and NUMA placement would affect whatever shared them. */
int sl_memory_alloc_on(struct sl_verbs *verbs, const struct sl_adapter *only, size_t length,
                       unsigned access, uint8_t **memory, struct sl_keys **keys)
{
	const struct sl_system *system = verbs->env->system;
	size_t page = sysconf(_SC_PAGESIZE), size = sl_align_up(length, page);
	bool allowed = !(access & SL_ACCESS_SPARE) ||
	               sl_budget_allows_buffers(verbs, size * (only ? 1 : verbs->adapter_count));
	void *start = allowed && size >= length ? system->alloc(system, size, page) : NULL;

	if (!start)
		return -ENOMEM;
	sl_topology_place(verbs->topology, start, size);
	if (!only)
		memset(start, 0, length);

	struct registration wanted = {
		.start = start, .length = length, .access = access, .own = true, .only = only
	};
	int status = add_registration(verbs, wanted, keys);

	if (status)
		sl_free(verbs->env, start);
	else
		*memory = start;
	return status;
}

int sl_verbs_alloc(struct sl_memory_source source, size_t length, unsigned access,
                   struct sl_memory *memory)
{
	int status = sl_memory_alloc_on(sl_verbs(source.domain), NULL, length, access,
	                                &memory->base, &memory->keys);

	memory->remote = (uintptr_t)memory->base;
	return status;
}

void sl_verbs_free(struct sl_domain *domain, void *memory, struct sl_keys *keys)
{
	if (!memory)
		return;
	sl_verbs_deregister(domain, keys);
	sl_free(sl_verbs(domain)->env, memory);
}

void sl_memory_unpin_all(struct sl_verbs *verbs)
{
	sl_list_each (node, &verbs->registrations)
		unpin(verbs, SL_OWNER(node, struct registration, node));
}

int sl_memory_pin_all(struct sl_verbs *verbs)
{
	sl_list_each (node, &verbs->registrations) {
		struct registration *range = SL_OWNER(node, struct registration, node);
		/* A GPU's range may have been freed since, which nothing reports. */
		int status = pin(verbs, range, range->on_gpu);

		if (status) {
			sl_verbs_report_refusal(&verbs->base, range->length, status);
			return status;
		}
	}
	return 0;
}

struct sl_advice sl_memory_advice(const struct sl_verbs *verbs, size_t length, int error)
{
	uint64_t limit = verbs->env->system->memory_limits(verbs->env->system).locked;
	uint64_t needed = verbs->env->system->locked->all + length * verbs->adapter_count;
	struct sl_advice advice = { "" };

	/* A limit of 0 gives EPERM. */
	if (limit == UINT64_MAX || (error != -ENOMEM && error != -EPERM))
		return advice;
	/* Other libraries lock memory too, so our own count may fall short. */
	if (needed <= limit)
		needed = limit + SL_MAX(length, SL_MIB);
	snprintf(advice.text, sizeof(advice.text),
	         "; the locked-memory limit is %" PRIu64 " KiB and this process needs at least "
	         "%" PRIu64 " KiB: set 'ulimit -l unlimited' where the ranks are started",
	         limit / SL_KIB, (SL_MAX(needed, WORKING_LIMIT) + SL_KIB - 1) / SL_KIB);
	return advice;
}

void sl_verbs_report_refusal(struct sl_domain *domain, size_t length, int error)
{
	struct sl_verbs *verbs = sl_verbs(domain);

	sl_error(verbs->env, "cannot register %zu bytes with %s%s: %s%s", length,
	         verbs->adapters[0].name, verbs->adapter_count > 1 ? " or the other adapters" : "",
	         strerror(-error), sl_memory_advice(verbs, length, error).text);
}

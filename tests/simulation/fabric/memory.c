/* Protection domains, memory regions and their keys. */
#include <errno.h>

#include "fabric/objects.h"

/* A key is a region's index above one of these, so that neither passes for the other. */
enum {
	LOCAL_KEY = 0x11,
	REMOTE_KEY = 0x22
};

static struct sim_table regions;

void sim_forget_regions(void)
{
	regions.count = 0;
}

static void dismantle_pd(struct sim_object *object)
{
	struct sim_pd *pd = (struct sim_pd *)object;

	SIM(context, pd->verbs.context)->object.users--;
	if (!pd->td)
		return;
	SIM(td, pd->td)->object.users--;
	SIM(pd, pd->base)->object.users--;
}

struct ibv_pd *sim_alloc_pd(struct ibv_context *context)
{
	static const struct sim_kind kind = { "protection domain", dismantle_pd };
	struct sim_pd *pd = sim_object_new(&kind, sizeof(*pd), context);

	if (!pd)
		return NULL;
	pd->verbs.context = context;
	pd->base = &pd->verbs;
	SIM(context, context)->object.users++;
	return &pd->verbs;
}

int sim_dealloc_pd(struct ibv_pd *pd)
{
	return sim_object_destroy(&SIM(pd, pd)->object);
}

static void dismantle_td(struct sim_object *object)
{
	SIM(context, ((struct sim_td *)object)->verbs.context)->object.users--;
}

struct ibv_td *sim_alloc_td(struct ibv_context *context, SL_UNUSED struct ibv_td_init_attr *attr)
{
	static const struct sim_kind kind = { "thread domain", dismantle_td };
	struct sim_td *td;

	errno = EOPNOTSUPP;
	td = sim_profile_of(context)->thread_domains ? sim_object_new(&kind, sizeof(*td), context)
	                                             : NULL;
	if (!td)
		return NULL;
	td->verbs.context = context;
	SIM(context, context)->object.users++;
	return &td->verbs;
}

int sim_dealloc_td(struct ibv_td *td)
{
	return sim_object_destroy(&SIM(td, td)->object);
}

struct ibv_pd *sim_alloc_parent_domain(struct ibv_context *context,
                                       struct ibv_parent_domain_init_attr *attr)
{
	struct ibv_pd *pd = sim_alloc_pd(context);

	if (!pd)
		return NULL;
	SIM(pd, pd)->base = attr->pd;
	SIM(pd, pd)->td = attr->td;
	SIM(pd, attr->pd)->object.users++;
	SIM(td, attr->td)->object.users++;
	return pd;
}

static size_t pinned_by(const void *start, size_t length, int access)
{
	return access & IBV_ACCESS_ON_DEMAND || sim_is_gpu_address((uintptr_t)start) ? 0 : length;
}

static void dismantle_mr(struct sim_object *object)
{
	struct ibv_mr *mr = &((struct sim_mr *)object)->verbs;

	object->process->locked_bytes -=
		pinned_by(mr->addr, mr->length, ((struct sim_mr *)object)->access);
	sim_place_into((struct sim_mr *)object);
	regions.items[mr->handle] = NULL;
	SIM(pd, mr->pd)->object.users--;
}

static struct ibv_mr *add_region(struct ibv_pd *pd, void *start, size_t length, int access)
{
	static const struct sim_kind kind = { "memory region", dismantle_mr };
	bool on_demand = access & IBV_ACCESS_ON_DEMAND;
	struct sim_mr *mr;
	uint32_t index;

	sim_require(length, "an empty range is registered");
	sim_require(access & IBV_ACCESS_LOCAL_WRITE ||
	                    !(access & (IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC)),
	            "remote write or atomic access is asked for without local write");
	sim_require(!on_demand || sim_profile_of(pd->context)->on_demand_paging,
	            "on-demand paging is asked of an adapter without it");
	if (!on_demand && !sim_is_mapped(start, length)) {
		errno = EFAULT;
		return NULL;
	}
	if (sim_refuses(sim.process, sim.process->registration_odds) ||
	    sim.process->locked_bytes + pinned_by(start, length, access) > sim.process->lockable) {
		sim_tally(registration_refused);
		errno = ENOMEM;
		return NULL;
	}
	mr = sim_object_new(&kind, sizeof(*mr), pd->context);
	if (!mr)
		return NULL;
	index = sim_table_add(&regions, mr);
	sim.process->registrations++;
	sim.process->locked_bytes += pinned_by(start, length, access);
	sim.process->registered_bytes += length;
	mr->access = access;
	sl_list_init(&mr->unplaced);
	mr->verbs = (struct ibv_mr){ .context = pd->context,
		                     .pd = pd,
		                     .addr = start,
		                     .length = length,
		                     .handle = index,
		                     .lkey = index << 8 | LOCAL_KEY,
		                     .rkey = index << 8 | REMOTE_KEY };
	SIM(pd, pd)->object.users++;
	sim_trace("rank %lu registers key %#lx, %lu bytes", sim.process->number, mr->verbs.rkey,
	          length);
	return &mr->verbs;
}

struct ibv_mr *sim_reg_dmabuf_mr(struct ibv_pd *pd, uint64_t offset, size_t length, uint64_t iova,
                                 int fd, int access)
{
	sim_require(!(access & (IBV_ACCESS_ON_DEMAND | IBV_ACCESS_REMOTE_ATOMIC)),
	            "paging or atomics are asked for a GPU's memory");
	sim_require(fd >= 0 || access & IBV_ACCESS_LOCAL_WRITE,
	            "a GPU's addresses are registered for reading only, which may give the host's "
	            "zeros");
	errno = sim_gpu_admit(iova, length, fd, offset);
	return errno ? NULL : add_region(pd, (void *)(uintptr_t)iova, length, access);
}

struct ibv_mr *sim_reg_mr(struct ibv_pd *pd, void *start, size_t length, int access)
{
	return sim_is_gpu_address((uintptr_t)start)
	               ? sim_reg_dmabuf_mr(pd, 0, length, (uintptr_t)start, -1, access)
	               : add_region(pd, start, length, access);
}

int sim_dereg_mr(struct ibv_mr *mr)
{
	sim_trace("rank %lu deregisters key %#lx", sim.process->number, mr->rkey);
	return sim_object_destroy(&SIM(mr, mr)->object);
}

static struct sim_mr *find(struct ibv_pd *pd, uint32_t key, unsigned kind, uint64_t address,
                           uint64_t length, int access, const char **why)
{
	struct sim_mr *mr = (key & 0xff) == kind ? sim_table_find(&regions, key >> 8) : NULL;
	uint64_t offset = mr ? address - (uintptr_t)mr->verbs.addr : 0;

	if (!mr)
		*why = "names no region";
	else if (mr->verbs.pd != SIM(pd, pd)->base)
		*why = "belongs to another protection domain";
	else if (offset > mr->verbs.length || length > mr->verbs.length - offset)
		*why = "does not cover the range";
	else if (access & ~mr->access)
		*why = "lacks the access right";
	else if (!sim_is_mapped(sim_pointer(address), length))
		*why = "covers pages that are not mapped";
	else
		return mr;
	return NULL;
}

struct sim_piece sim_piece_hold(struct ibv_pd *pd, const struct ibv_sge *sge, int access)
{
	const char *why = NULL;
	struct sim_mr *mr = find(pd, sge->lkey, LOCAL_KEY, sge->addr, sge->length, access, &why);

	sim_require(mr, "rank %u posts local key %#x, which %s", sim.process->number, sge->lkey,
	            why);
	sim_require(sge->length, "an entry has length 0, which some adapters take for 2 GiB");
	mr->object.users++;
	return (struct sim_piece){ sim_pointer(sge->addr), sge->length, mr };
}

void sim_piece_release(struct sim_piece *piece)
{
	if (piece->mr)
		piece->mr->object.users--;
	piece->mr = NULL;
}

struct sim_mr *sim_remote_region(struct ibv_pd *pd, const struct sim_request *request, int access,
                                 const char **why)
{
	return find(pd, request->rkey, REMOTE_KEY, request->remote, request->length, access, why);
}

int sim_prefetch(struct ibv_pd *pd, enum ibv_advise_mr_advice advice, struct ibv_sge *range)
{
	int access = advice == IBV_ADVISE_MR_ADVICE_PREFETCH_WRITE ? IBV_ACCESS_LOCAL_WRITE : 0;
	const char *why;

	return find(pd, range->lkey, LOCAL_KEY, range->addr, range->length,
	            access | IBV_ACCESS_ON_DEMAND, &why)
	               ? 0
	               : EFAULT;
}

#include "fabric/gpu.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "world/descriptor.h"

#define PROCESSES 8
#define FAILED 999
/* A peer's mapping lies this far above the allocation. */
#define MAPPED (SIM_GPU_BASE / 2)

struct allocation {
	struct sim_process *owner;
	uint64_t base;
	size_t size;
	enum sl_gpu_kind kind;
	unsigned mappings[PROCESSES];
	bool freed;
};

struct copy {
	struct copy *next;
	uint64_t to, from;
	size_t length;
};

struct stream {
	struct copy *first, **last;
	uint64_t started, landed;
};

struct event {
	struct stream *stream;
	uint64_t after;
	unsigned polls_left;
};

struct dmabuf {
	struct sim_resource resource;
	uint64_t start;
	size_t size;
};

static struct gpu {
	struct sim_gpu_traits traits;
	unsigned entered, objects;
} gpus[PROCESSES];

static uint8_t *memory;
static struct sim_table allocations;
/* Freed between runs, since a killed process frees nothing. */
static struct sim_table scrap;

static struct gpu *own(void)
{
	return &gpus[sim.process->number];
}

static void *keep(size_t size)
{
	void *made = sim_zalloc(size);

	sim_table_add(&scrap, made);
	return made;
}

uint8_t *sim_pointer(uint64_t address)
{
	if (sim_is_gpu_address(address))
		address = (uintptr_t)memory + (address & (MAPPED - 1));
	return (uint8_t *)(uintptr_t)address;
}

static struct allocation *find(uint64_t address, uint64_t *id)
{
	address &= ~MAPPED;
	for (*id = allocations.count; *id && sim_is_gpu_address(address); --*id) {
		struct allocation *at = allocations.items[*id - 1];

		if (address - at->base < at->size)
			return at;
	}
	return NULL;
}

/* The running process's way to a range, or NULL. */
static struct allocation *reach(uint64_t address, size_t length)
{
	uint64_t id;
	struct allocation *at = find(address, &id);

	if (!at || length > at->base + at->size - (address & ~MAPPED))
		return NULL;
	return (address & MAPPED ? at->mappings[sim.process->number]
	                         : at->owner == sim.process && !at->freed)
	               ? at
	               : NULL;
}

static void require_entered(void)
{
	sim_require(own()->entered, "rank %u calls the GPU's driver with no context",
	            sim.process->number);
}

static bool refuses(void)
{
	bool refused = sim_one_in(own()->traits.refusal_odds);

	sim.tallies.gpu_call_refused += refused;
	return refused;
}

static const char *explain(SL_UNUSED int error)
{
	return "a simulated refusal";
}

static int classify(const void *pointer, struct sl_gpu_memory *found)
{
	uint64_t address = (uintptr_t)pointer, id;
	const struct allocation *at = find(address, &id);

	*found = (struct sl_gpu_memory){ .kind = SL_GPU_HOST };
	if (at && reach(address, 1))
		*found = (struct sl_gpu_memory){ .base = at->base | (address & MAPPED),
			                         .size = at->size,
			                         .id = id,
			                         .kind = at->kind };
	return 0;
}

static int generation(SL_UNUSED struct sl_gpu_place place, uint64_t *id)
{
	*id = 1;
	return 0;
}

/* It would lead to the real machine's topology. */
static int bus_id(SL_UNUSED char *text, SL_UNUSED int size, SL_UNUSED int device)
{
	return FAILED;
}

static int enter(SL_UNUSED struct sl_gpu_place place, int *previous)
{
	*previous = (int)own()->entered++;
	return 0;
}

static void leave(int previous)
{
	sim_require((int)--own()->entered == previous, "contexts are left out of order");
}

static int count_object(bool may_refuse)
{
	require_entered();
	if (may_refuse && refuses())
		return FAILED;
	own()->objects++;
	return 0;
}

static int release(SL_UNUSED void *object)
{
	require_entered();
	own()->objects--;
	return 0;
}

static int host_register(SL_UNUSED void *start, SL_UNUSED size_t size, SL_UNUSED unsigned flags)
{
	return count_object(true);
}

static int stream_create(void **made, SL_UNUSED unsigned flags)
{
	struct stream *stream = *made = keep(sizeof(*stream));

	stream->last = &stream->first;
	return count_object(false);
}

static int stream_destroy(void *stream)
{
	sim_require(!((struct stream *)stream)->first, "a stream is destroyed with copies on it");
	return release(stream);
}

static void check_copy(const struct copy *copy)
{
	sim_require((!sim_is_gpu_address(copy->to) || reach(copy->to, copy->length)) &&
	                    (!sim_is_gpu_address(copy->from) || reach(copy->from, copy->length)),
	            "rank %u copies GPU memory that it does not have", sim.process->number);
}

static int copy(void *to, const void *from, size_t length, void *handle)
{
	struct stream *stream = handle;
	struct copy *made = *stream->last = keep(sizeof(*made));

	require_entered();
	*made = (struct copy){ NULL, (uintptr_t)to, (uintptr_t)from, length };
	check_copy(made);
	stream->last = &made->next;
	stream->started++;
	return 0;
}

static void land(struct stream *stream, uint64_t until)
{
	for (; stream->landed < until; stream->landed++, stream->first = stream->first->next) {
		check_copy(stream->first);
		memmove(sim_pointer(stream->first->to), sim_pointer(stream->first->from),
		        stream->first->length);
	}
	if (!stream->first)
		stream->last = &stream->first;
}

static int stream_wait(void *stream)
{
	land(stream, ((struct stream *)stream)->started);
	return 0;
}

static int event_create(void **made, SL_UNUSED unsigned flags)
{
	*made = keep(sizeof(struct event));
	return count_object(true);
}

static int event_record(void *event, void *stream)
{
	require_entered();
	sim_stir(sim.process);
	if (refuses())
		return FAILED;
	*(struct event *)event = (struct event){ stream, ((struct stream *)stream)->started,
		                                 (unsigned)sim_spread(20) };
	return 0;
}

static int event_query(void *handle)
{
	struct event *event = handle;

	/* A spinning rank's polls stand for ever longer stretches, unless it is stirred. */
	sim_stir(sim.process);
	if (event->polls_left && event->polls_left--)
		return refuses() ? FAILED : SL_GPU_NOT_READY;
	land(event->stream, event->after);
	return 0;
}

static int ipc_get(struct sl_gpu_handle *handle, void *base)
{
	const struct allocation *at = reach((uintptr_t)base, 1);

	require_entered();
	sim_require(at && at->base == (uintptr_t)base && at->kind == SL_GPU_PLAIN,
	            "a handle is asked for what is no plain allocation");
	memcpy(handle, &at->base, sizeof(at->base));
	return refuses() ? FAILED : 0;
}

static int ipc_open(void **base, struct sl_gpu_handle handle, SL_UNUSED unsigned flags)
{
	struct allocation *at;
	uint64_t address, id;

	memcpy(&address, &handle, sizeof(address));
	at = find(address, &id);
	sim_require(at && at->owner != sim.process && at->owner->machine == sim.process->machine,
	            "rank %u opens a handle that is no neighbour's", sim.process->number);
	if (at->freed || at->owner->dead || count_object(true))
		return FAILED;
	at->mappings[sim.process->number]++;
	*base = (void *)(uintptr_t)(address | MAPPED);
	return 0;
}

static int ipc_close(void *base)
{
	struct allocation *at = reach((uintptr_t)base, 1);

	sim_require(at && (uintptr_t)base & MAPPED, "what is closed is no mapping");
	at->mappings[sim.process->number]--;
	return release(base);
}

static int export_dmabuf(void *start, size_t size, SL_UNUSED int device, int *fd, uint64_t *offset)
{
	struct dmabuf *dmabuf;

	require_entered();
	sim_require(!(((uintptr_t)start | size) % (size_t)sysconf(_SC_PAGESIZE)),
	            "a dmabuf is asked for parts of pages");
	if (refuses())
		return FAILED;
	/* As with HIP, it may start before the range. */
	*offset = sim_below(2) * (size_t)sysconf(_SC_PAGESIZE);
	dmabuf = keep(sizeof(*dmabuf));
	*dmabuf = (struct dmabuf){ { .kind = -1 }, (uintptr_t)start - *offset, size + *offset };
	*fd = sim_descriptor_open(sim.process);
	sim_descriptor_attach(*fd, &dmabuf->resource);
	return 0;
}

static const struct sl_gpu_driver driver = {
	.name = "simulated",
	.explain = explain,
	.classify = classify,
	.generation = generation,
	.bus_id = bus_id,
	.enter = enter,
	.leave = leave,
	.host_register = host_register,
	.host_unregister = release,
	.copy = copy,
	.stream_create = stream_create,
	.stream_wait = stream_wait,
	.stream_destroy = stream_destroy,
	.event_create = event_create,
	.event_record = event_record,
	.event_query = event_query,
	.event_destroy = release,
	.ipc_get = ipc_get,
	.ipc_open = ipc_open,
	.ipc_close = ipc_close,
	.export_dmabuf = export_dmabuf,
};

int sim_gpu_admit(uint64_t address, size_t length, int fd, uint64_t offset)
{
	const struct dmabuf *dmabuf = fd < 0 ? NULL : (struct dmabuf *)sim_descriptor_resource(fd);
	const struct allocation *at = reach(address, length);

	sim_require(!at || at->kind == SL_GPU_PLAIN,
	            "memory that only the driver reaches is registered");
	sim_require(fd < 0 ||
	                    (dmabuf && dmabuf->resource.kind == -1 &&
	                     dmabuf->start + offset == address && offset + length <= dmabuf->size),
	            "a registration does not fit its dmabuf");
	if (dmabuf ? !own()->traits.dmabuf : !own()->traits.peer_memory || !at)
		return dmabuf ? EOPNOTSUPP : EFAULT;
	sim.tallies.gpu_by_dmabuf += !!dmabuf;
	sim.tallies.gpu_by_peer_memory += !dmabuf;
	return 0;
}

void sim_gpu_reset(uint8_t *bytes)
{
	while (scrap.count)
		free(scrap.items[--scrap.count]);
	allocations.count = 0;
	memset(gpus, 0, sizeof(gpus));
	memory = bytes;
}

void sim_gpu_plug(struct sim_process *process, struct sim_gpu_traits traits)
{
	sim_require(process->number < PROCESSES, "there are too few GPUs");
	gpus[process->number].traits = traits;
	process->system.gpu = &driver;
}

uint8_t *sim_gpu_alloc(uint8_t *bytes, size_t length, enum sl_gpu_kind kind)
{
	struct allocation *made = keep(sizeof(*made));

	*made = (struct allocation){ .owner = sim.process,
		                     .base = SIM_GPU_BASE + (uint64_t)(bytes - memory),
		                     .size = length,
		                     .kind = kind };
	sim_table_add(&allocations, made);
	return (uint8_t *)(uintptr_t)made->base;
}

void sim_gpu_free(const uint8_t *address)
{
	uint64_t id;

	find((uintptr_t)address, &id)->freed = true;
}

void sim_gpu_check_released(const struct sim_process *process)
{
	sim_require(!process->system.gpu ||
	                    (!gpus[process->number].objects && !gpus[process->number].entered),
	            "rank %u has left something of its GPU's", process->number);
}

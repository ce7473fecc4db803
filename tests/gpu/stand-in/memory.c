/* memory.c: allocations of each kind, pinned host memory, and handles. */
#include <fcntl.h>
#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

#include "stand-in.h"

#define ARENA ((size_t)16 << 30)
#define PAGE ((size_t)sysconf(_SC_PAGESIZE))
#define READ_AND_WRITE 3
#define ROUND(size, unit) (((size) + (unit)-1) / (unit) * (unit))

enum kind {
	PLAIN,
	MANAGED,
	VIRTUAL,
	POOLED,
	IMPORTED,
	PINNED
};

struct handle {
	union {
		struct {
			uint64_t id, address, size;
			int pid, fd;
		};
		char bytes[64];
	};
};

/* The list is sorted by address. */
static struct allocation {
	struct allocation *next;
	char *address, *bytes;
	size_t size;
	uint64_t id;
	struct context *context;
	enum kind kind;
	int fd, opens;
	unsigned synchronous;
	struct handle origin;
} * allocations;

static char *arena;

static struct allocation *find(const void *pointer)
{
	struct allocation *at = allocations;

	while (at && (uintptr_t)pointer - (uintptr_t)at->address >= at->size)
		at = at->next;
	return at;
}

static bool in_arena(const void *pointer)
{
	return arena && (uintptr_t)pointer - (uintptr_t)arena < ARENA;
}

void *bytes_of(const void *pointer, size_t length, bool *pageable)
{
	const struct allocation *found = find(pointer);
	size_t offset;

	*pageable |= !found;
	if (!found)
		return in_arena(pointer) ? NULL : (void *)pointer;
	offset = (size_t)((const char *)pointer - found->address);
	return length <= found->size - offset ? found->bytes + offset : NULL;
}

static struct allocation *record(struct allocation wanted)
{
	static uint64_t ids;
	struct allocation **link = &allocations, *made = malloc(sizeof(*made));

	if (!made)
		abort();
	while (*link && (*link)->address < wanted.address)
		link = &(*link)->next;
	*made = wanted;
	made->id = ++ids;
	made->context = current();
	made->next = *link;
	objects += wanted.kind >= IMPORTED;
	return *link = made;
}

/* Takes the lowest free address, so small allocations share a page. `fd` is -1 for new bytes. */
static int allocate(void **pointer, size_t size, enum kind kind, int fd)
{
	const bool visible = getenv("STAND_IN_PEERMEM");
	const size_t unit = visible ? PAGE : 256;
	char *address, *bytes;

	if (!arena)
		arena = mmap(NULL, ARENA, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE,
		             -1, 0);
	if (!size || arena == MAP_FAILED)
		return size ? OUT_OF_MEMORY : INVALID_VALUE;
	address = arena;
	for (const struct allocation *at = allocations; at; at = at->next)
		if (in_arena(at->address) && at->address < address + size)
			address = at->address + ROUND(at->size, unit);
	if (size > ARENA - (size_t)(address - arena))
		return OUT_OF_MEMORY;
	if (fd < 0 && ((fd = memfd_create("gpu", MFD_CLOEXEC)) < 0 || ftruncate(fd, (off_t)size)))
		return OUT_OF_MEMORY;
	bytes = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
	if (bytes == MAP_FAILED)
		return OUT_OF_MEMORY;
	if (kind == MANAGED)
		address = bytes;
	else if (visible && mmap(address, size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED, fd,
	                         0) == MAP_FAILED)
		return OUT_OF_MEMORY;
	record((struct allocation){
		.address = address, .bytes = bytes, .size = size, .kind = kind, .fd = fd });
	*pointer = address;
	return 0;
}

static void destroy(struct allocation *gone)
{
	struct allocation **link = &allocations;

	while (*link != gone)
		link = &(*link)->next;
	*link = gone->next;
	objects -= gone->kind >= IMPORTED;
	if (gone->kind != PINNED) {
		munmap(gone->bytes, gone->size);
		close(gone->fd);
	}
	free(gone);
}

static int release(const void *pointer, unsigned kinds)
{
	struct allocation *found = find(pointer);

	if (!found || found->address != pointer || !(kinds >> found->kind & 1))
		return INVALID_VALUE;
	drain_streams();
	destroy(found);
	return 0;
}

void free_memory_of(const struct context *context)
{
	drain_streams();
	for (struct allocation *at = allocations, *next; at; at = next) {
		next = at->next;
		if (at->context == context)
			destroy(at);
	}
}

int cuMemAlloc_v2(void **pointer, size_t size)
{
	CALL(CONTEXT);
	return allocate(pointer, size, PLAIN, -1);
}

int cuMemAllocManaged(void **pointer, size_t size, unsigned flags)
{
	CALL(CONTEXT | SURE);
	return allocate(pointer, size, MANAGED, -1);
}

int cuMemAllocAsync(void **pointer, size_t size, void *stream)
{
	CALL(CONTEXT | SURE);
	return allocate(pointer, size, POOLED, -1);
}

int cuMemFree_v2(void *pointer)
{
	CALL(CONTEXT | SURE);
	return release(pointer, 1 << PLAIN | 1 << MANAGED | 1 << POOLED);
}

/* Virtual memory has its bytes from its reservation on, so the other steps do nothing. */
int cuMemAddressReserve(void **pointer, size_t size, size_t alignment, void *hint, uint64_t flags)
{
	CALL(CONTEXT | SURE);
	return allocate(pointer, size, VIRTUAL, -1);
}

int cuMemAddressFree(void *pointer, size_t size)
{
	CALL(CONTEXT | SURE);
	return release(pointer, 1 << VIRTUAL);
}

#define SUCCEEDS(name)    \
	int name(void)    \
	{                 \
		return 0; \
	}

SUCCEEDS(cuMemCreate)
SUCCEEDS(cuMemMap)
SUCCEEDS(cuMemSetAccess)
SUCCEEDS(cuMemUnmap)
SUCCEEDS(cuMemRelease)

/* Open MPI tells virtual and pooled memory by these four. A handle is a device. */

int cuMemRetainAllocationHandle(uint64_t *handle, const void *pointer)
{
	CALL(STARTED | SURE);
	if (!find(pointer) || find(pointer)->kind != VIRTUAL)
		return INVALID_VALUE;
	*handle = (uint64_t)find(pointer)->context->device;
	return 0;
}

int cuMemGetAllocationPropertiesFromHandle(int *properties, uint64_t handle)
{
	memcpy(properties, (int[]){ 1, 0, 1, (int)handle }, 4 * sizeof(int));
	return 0;
}

int cuMemGetAccess(uint64_t *flags, const void *location, const void *pointer)
{
	*flags = READ_AND_WRITE;
	return 0;
}

int cuMemPoolGetAccess(int *flags, const void *pool, const void *location)
{
	*flags = READ_AND_WRITE;
	return 0;
}

int cuMemHostRegister_v2(void *start, size_t size, unsigned flags)
{
	CALL(CONTEXT);
	if (find(start) || find((char *)start + size - 1))
		return ALREADY_REGISTERED;
	record((struct allocation){
		.address = start, .bytes = start, .size = size, .kind = PINNED });
	return 0;
}

int cuMemHostUnregister(void *start)
{
	CALL(CONTEXT);
	return release(start, 1 << PINNED) ? NOT_REGISTERED : 0;
}

int cuMemHostGetDevicePointer_v2(void **pointer, void *host, unsigned flags)
{
	CALL(CONTEXT);
	*pointer = host;
	return find(host) && find(host)->kind == PINNED ? 0 : INVALID_VALUE;
}

static int describe(void *value, int name, const struct allocation *found)
{
	const struct allocation of = found ? *found : (struct allocation){ 0 };

	if (name == 1)
		*(void **)value = of.kind == VIRTUAL || of.kind == POOLED ? NULL : of.context;
	else if (name == 2)
		*(unsigned *)value = !found ? 0 : of.kind == PINNED ? 1 : 2;
	else if (name == 6)
		*(unsigned *)value = of.synchronous;
	else if (name == 7)
		*(uint64_t *)value = of.id;
	else if (name == 8)
		*(unsigned *)value = of.kind == MANAGED;
	else if (name == 9)
		*(int *)value = found ? of.context->device : -2;
	else if (name == 11)
		*(void **)value = of.address;
	else if (name == 12)
		*(size_t *)value = of.size;
	else if (name == 17) /* its pool */
		*(void **)value = of.kind == POOLED ? of.context : NULL;
	else
		return INVALID_VALUE;
	return 0;
}

int cuPointerGetAttributes(unsigned count, const int *names, void **values, const void *pointer)
{
	const struct allocation *found;

	CALL(STARTED);
	found = find(pointer);
	for (unsigned i = 0; i < count; i++)
		if (describe(values[i], names[i], found))
			return INVALID_VALUE;
	return 0;
}

int cuPointerGetAttribute(void *value, int name, const void *pointer)
{
	CALL(STARTED);
	return find(pointer) ? describe(value, name, find(pointer)) : INVALID_VALUE;
}

int cuPointerSetAttribute(const unsigned *value, int name, const void *pointer)
{
	CALL(STARTED);
	if (name != 6 || !find(pointer))
		return INVALID_VALUE;
	if (find(pointer)->kind == VIRTUAL)
		return NOT_SUPPORTED;
	find(pointer)->synchronous = *value;
	return 0;
}

int cuMemGetAddressRange_v2(void **base, size_t *size, const void *pointer)
{
	CALL(CONTEXT);
	if (!find(pointer))
		return INVALID_VALUE;
	*base = find(pointer)->address;
	*size = find(pointer)->size;
	return 0;
}

int cuIpcGetMemHandle(struct handle *handle, void *base)
{
	const struct allocation *found;

	CALL(CONTEXT);
	found = find(base);
	if (!found || found->kind != PLAIN)
		return INVALID_VALUE;
	memset(handle, 0, sizeof(*handle));
	handle->id = found->id;
	handle->address = (uintptr_t)found->address;
	handle->size = found->size;
	handle->pid = getpid();
	handle->fd = found->fd;
	return 0;
}

int cuIpcOpenMemHandle_v2(void **base, struct handle handle, unsigned flags)
{
	char path[64];
	int fd, error;

	CALL(CONTEXT);
	if (handle.pid == getpid() || flags != 1)
		return flags == 1 ? INVALID_CONTEXT : INVALID_VALUE;
	for (struct allocation *at = allocations; at; at = at->next) {
		if (at->kind != IMPORTED || at->origin.pid != handle.pid ||
		    at->origin.address >= handle.address + handle.size ||
		    handle.address >= at->origin.address + at->size)
			continue;
		if (at->origin.id != handle.id || at->context != current())
			return ALREADY_MAPPED;
		at->opens++;
		*base = at->address;
		return 0;
	}
	snprintf(path, sizeof(path), "/proc/%d/fd/%d", handle.pid, handle.fd);
	fd = open(path, O_RDWR | O_CLOEXEC);
	error = fd < 0 ? INVALID_HANDLE : allocate(base, handle.size, IMPORTED, fd);
	if (!error)
		find(*base)->origin = handle;
	return error;
}

int cuIpcCloseMemHandle(void *base)
{
	CALL(CONTEXT);
	if (!find(base) || !find(base)->opens)
		return release(base, 1 << IMPORTED);
	find(base)->opens--;
	return 0;
}

int cuMemGetHandleForAddressRange(int *fd, void *start, size_t size, int type, uint64_t flags)
{
	CALL(CONTEXT);
	if (type != 1 || ((uintptr_t)start | size) % PAGE || !in_arena(start))
		return INVALID_VALUE;
	if (flags)
		return NOT_SUPPORTED;
	/* No adapter that a test can have takes one, so any descriptor will do. */
	*fd = memfd_create("dmabuf", MFD_CLOEXEC);
	return *fd < 0 ? OUT_OF_MEMORY : 0;
}

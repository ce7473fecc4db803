/* hip.c: the table, from AMD's runtime. */
#include "gpu/vendor.h"

enum {
	NO_DEVICE = 100,
	RELEASE_6 = 60000000,
	ANY_DIRECTION = 4,
	NATIVE_ATOMICS = 2,
	FINE_GRAINED = 1,
};

static struct {
	int (*version)(int *version);
	int (*get_device)(int *device);
	int (*set_device)(int device);
	int (*device_at)(int *device, const char *bus_id);
	int (*peer_attribute)(int *value, int name, int from, int to);
	int (*alloc_with_flags)(void **pointer, size_t size, unsigned flags);
	int (*attribute)(void *value, int name, const void *pointer);
	int (*set_attribute)(const void *value, int name, const void *pointer);
	int (*range)(uintptr_t *base, size_t *size, const void *pointer);
	int (*copy)(void *to, const void *from, size_t length, int direction, void *stream);
	int (*ipc_open)(void **base, struct sl_gpu_handle handle, unsigned flags);
	int (*ipc_get)(struct sl_gpu_handle *handle, void *base);
	int (*host_register)(void *start, size_t size, unsigned flags);
	int (*forget_error)(void);
	int (*export_dmabuf)(const void *start, size_t size, int *fd, uint64_t *offset);
} hip;

static int find_place(int device, struct sl_gpu_place *place)
{
	*place = (struct sl_gpu_place){ .device = device };
	return device < 0 ? hip.get_device(&place->device) : 0;
}

static int classify(const void *pointer, struct sl_gpu_memory *memory)
{
	unsigned type = 0, managed = 0;
	int version = 0, error = hip.attribute(&type, SL_POINTER_TYPE, pointer);

	*memory = (struct sl_gpu_memory){ .kind = SL_GPU_HOST };
	/* The program would take that answer for an error of its own. */
	if (error == SL_GPU_INVALID || error == NO_DEVICE) {
		hip.forget_error();
		return 0;
	}
	if (error || (error = hip.version(&version)) ||
	    (error = hip.attribute(&managed, SL_POINTER_MANAGED, pointer)))
		return error;
	/* Release 6 put "unregistered" before the host's type, and the device's follows that. */
	if (type <= (version >= RELEASE_6) && !managed)
		return 0;
	memory->kind = SL_GPU_OPAQUE;
	error = hip.attribute(&memory->place.device, SL_POINTER_DEVICE, pointer);
	if (error || managed)
		return error;
	if (hip.attribute(&memory->id, SL_POINTER_ID, pointer) ||
	    hip.range(&memory->base, &memory->size, pointer) ||
	    (hip.set_attribute &&
	     hip.set_attribute(&(unsigned){ 1 }, SL_POINTER_SYNC_MEMOPS, pointer)))
		hip.forget_error();
	else
		memory->kind = SL_GPU_PLAIN;
	return 0;
}

static int generation(SL_UNUSED struct sl_gpu_place place, uint64_t *id)
{
	*id = 0;
	return 0;
}

static int enter(struct sl_gpu_place place, int *previous)
{
	int error = hip.get_device(previous);

	return error ? error : hip.set_device(place.device);
}

static void leave(int previous)
{
	hip.set_device(previous);
}

static int copy(void *to, const void *from, size_t length, void *stream)
{
	return hip.copy(to, from, length, ANY_DIRECTION, stream);
}

/* A refusal that has a fallback must not look like an error of the program's own. */
static int forgotten(int error)
{
	if (error)
		hip.forget_error();
	return error;
}

static bool has_atomics_on(int device, const char *bus_id)
{
	int other, native;

	return hip.device_at && hip.peer_attribute && !forgotten(hip.device_at(&other, bus_id)) &&
	       !forgotten(hip.peer_attribute(&native, NATIVE_ATOMICS, device, other)) && native;
}

/* Plain memory shows others' writes only between kernels. */
static int alloc_coherent(void **pointer, size_t size)
{
	return hip.alloc_with_flags ? hip.alloc_with_flags(pointer, size, FINE_GRAINED)
	                            : SL_GPU_UNSUPPORTED;
}

static int host_register(void *start, size_t size, unsigned flags)
{
	return forgotten(hip.host_register(start, size, flags));
}

static int ipc_get(struct sl_gpu_handle *handle, void *base)
{
	return forgotten(hip.ipc_get(handle, base));
}

/* It takes only one flag, which was 0 in early releases. */
static int ipc_open(void **base, struct sl_gpu_handle handle, unsigned flags)
{
	int error = forgotten(hip.ipc_open(base, handle, flags));

	return error == SL_GPU_INVALID ? forgotten(hip.ipc_open(base, handle, 0)) : error;
}

static int export_dmabuf(void *start, size_t size, SL_UNUSED int device, int *fd, uint64_t *offset)
{
	return hip.export_dmabuf && !hip.export_dmabuf(start, size, fd, offset)
	               ? 0
	               : SL_GPU_UNSUPPORTED;
}

/* HIP has no such call. */
static int flush_remote_writes(SL_UNUSED int device)
{
	return SL_GPU_UNSUPPORTED;
}

static struct sl_gpu_driver driver = {
	.name = "HIP",
	.classify = classify,
	.place = find_place,
	.generation = generation,
	.has_atomics_on = has_atomics_on,
	.enter = enter,
	.leave = leave,
	.alloc_coherent = alloc_coherent,
	.copy = copy,
	.host_register = host_register,
	.ipc_get = ipc_get,
	.ipc_open = ipc_open,
	.export_dmabuf = export_dmabuf,
	.flush_remote_writes = flush_remote_writes,
};

static const struct sl_gpu_symbol symbols[] = {
	{ "hipGetErrorName", &driver.explain, false },
	{ "hipGetLastError", &hip.forget_error, false },
	{ "hipRuntimeGetVersion", &hip.version, false },
	{ "hipGetDeviceCount", &driver.count, false },
	{ "hipDeviceGetPCIBusId", &driver.bus_id, false },
	{ "hipDeviceGetByPCIBusId", &hip.device_at, true },
	{ "hipDeviceGetP2PAttribute", &hip.peer_attribute, true },
	{ "hipGetDevice", &hip.get_device, false },
	{ "hipSetDevice", &hip.set_device, false },
	{ "hipPointerGetAttribute", &hip.attribute, false },
	{ "hipPointerSetAttribute", &hip.set_attribute, true },
	{ "hipMemGetAddressRange", &hip.range, false },
	{ "hipMalloc", &driver.alloc, false },
	{ "hipExtMallocWithFlags", &hip.alloc_with_flags, true },
	{ "hipFree", &driver.free, false },
	{ "hipHostRegister", &hip.host_register, false },
	{ "hipHostUnregister", &driver.host_unregister, false },
	{ "hipHostGetDevicePointer", &driver.host_device_pointer, false },
	{ "hipMemcpyAsync", &hip.copy, false },
	{ "hipStreamCreateWithFlags", &driver.stream_create, false },
	{ "hipStreamSynchronize", &driver.stream_wait, false },
	{ "hipStreamDestroy", &driver.stream_destroy, false },
	{ "hipEventCreateWithFlags", &driver.event_create, false },
	{ "hipEventRecord", &driver.event_record, false },
	{ "hipEventQuery", &driver.event_query, false },
	{ "hipEventDestroy", &driver.event_destroy, false },
	{ "hipIpcGetMemHandle", &hip.ipc_get, false },
	{ "hipIpcOpenMemHandle", &hip.ipc_open, false },
	{ "hipIpcCloseMemHandle", &driver.ipc_close, false },
	/* From the HSA runtime, which that library loads. */
	{ "hsa_amd_portable_export_dmabuf", &hip.export_dmabuf, true },
	{ 0 },
};

const struct sl_gpu_vendor sl_hip = {
	{ "libamdhip64.so.7", "libamdhip64.so.6", "libamdhip64.so.5", "libamdhip64.so" },
	symbols,
	&driver,
};

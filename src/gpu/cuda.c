/* cuda.c: the table, from NVIDIA's driver. */
#include "gpu/vendor.h"

#define DEVICES_MAX 64

enum {
	NOT_STARTED = 3,
	SHUT_DOWN = 4,
	STUB_LIBRARY = 34,
	NO_DEVICE = 100,

	HOST_TYPE = 1,
	WRITES_ORDERING = 118,
	ORDERED_FOR_OWNER = 100,
	HAS_DMABUF = 124,
	DMABUF_HANDLE = 1,
	THROUGH_PCIE = 1,
	CAPTURE_RELAXED = 2,
	NATIVE_ATOMICS = 3,
};

static struct {
	int (*init)(unsigned zero);
	int (*error_name)(int error, const char **name);
	int (*device_count)(int *count);
	int (*device_attribute)(int *value, int attribute, int device);
	int (*device_at)(int *device, const char *bus_id);
	int (*peer_attribute)(int *value, int name, int from, int to);
	int (*retain_primary)(void **context, int device);
	int (*current)(void **context);
	int (*current_device)(int *device);
	int (*context_id)(void *context, uint64_t *id);
	int (*push)(void *context);
	int (*pop)(void **context);
	int (*attributes)(unsigned count, const int *names, void **values, const void *pointer);
	int (*set_attribute)(const void *value, int name, const void *pointer);
	int (*range_handle)(void *handle, void *start, size_t size, int type, uint64_t flags);
	int (*flush)(int target, int scope);
	int (*swap_capture_mode)(int *mode);
	int (*stream_wait)(void *stream);
	int (*event_query)(void *event);
} cu;

static const char *explain(int error)
{
	const char *name = NULL;

	return !cu.error_name(error, &name) && name ? name : "an unknown CUDA error";
}

static int count(int *devices)
{
	int error = cu.init(0);

	return error ? error : cu.device_count(devices);
}

/* A primary context is retained for good, since another endpoint may be using it. */
static int primary(int device, struct sl_gpu_place *place)
{
	static void *_Atomic contexts[DEVICES_MAX];
	int error = 0;

	if (device < 0 || device >= DEVICES_MAX)
		return SL_GPU_INVALID;
	*place = (struct sl_gpu_place){ contexts[device], device };
	if (!place->context && !(error = cu.retain_primary(&place->context, device)))
		contexts[device] = place->context;
	return error;
}

static int find_place(int device, struct sl_gpu_place *place)
{
	int error = cu.init(0);

	place->context = NULL;
	if (!error && device < 0)
		error = cu.current(&place->context);
	if (error)
		return error;
	return place->context ? cu.current_device(&place->device)
	                      : primary(SL_MAX(device, 0), place);
}

static int classify(const void *pointer, struct sl_gpu_memory *memory)
{
	static const int names[] = { SL_POINTER_TYPE,    SL_POINTER_MANAGED, SL_POINTER_SYNC_MEMOPS,
		                     SL_POINTER_CONTEXT, SL_POINTER_DEVICE,  SL_POINTER_ID,
		                     SL_POINTER_BASE,    SL_POINTER_SIZE };
	unsigned type = 0, managed = 0, synchronous = 0;
	void *values[] = { &type,
		           &managed,
		           &synchronous,
		           &memory->place.context,
		           &memory->place.device,
		           &memory->id,
		           &memory->base,
		           &memory->size };
	int error;

	*memory = (struct sl_gpu_memory){ .kind = SL_GPU_HOST };
	error = cu.attributes(SL_COUNT(names), names, values, pointer);
	if (error == NOT_STARTED || error == SHUT_DOWN || error == STUB_LIBRARY ||
	    error == NO_DEVICE)
		return 0;
	/* Virtual and pooled memory has no context, and may be closed to the CPU wherever it is. */
	if (error || !type || (type == HOST_TYPE && memory->place.context && !managed))
		return error;
	memory->kind = SL_GPU_OPAQUE;
	if (!memory->place.context)
		return primary(SL_MAX(memory->place.device, 0), &memory->place);
	if (!managed &&
	    (synchronous || !cu.set_attribute(&(unsigned){ 1 }, SL_POINTER_SYNC_MEMOPS, pointer)))
		memory->kind = SL_GPU_PLAIN;
	return 0;
}

static int generation(struct sl_gpu_place place, uint64_t *id)
{
	*id = 0;
	return cu.context_id ? cu.context_id(place.context, id) : 0;
}

static bool has_atomics_on(int device, const char *bus_id)
{
	int other, native;

	return cu.device_at && cu.peer_attribute && !cu.device_at(&other, bus_id) &&
	       !cu.peer_attribute(&native, NATIVE_ATOMICS, device, other) && native;
}

/* While any thread captures a graph, a wait on any stream ruins that graph unless the waiting
 * thread is in this mode. Returns the mode that it had. */
static int relax_capture(void)
{
	int mode = CAPTURE_RELAXED;

	cu.swap_capture_mode(&mode);
	return mode;
}

static int call_relaxed(int (*call)(void *), void *handle)
{
	int mode = relax_capture(), error = call(handle);

	cu.swap_capture_mode(&mode);
	return error;
}

static int stream_wait(void *stream)
{
	return call_relaxed(cu.stream_wait, stream);
}

static int event_query(void *event)
{
	return call_relaxed(cu.event_query, event);
}

static int enter(struct sl_gpu_place place, int *previous)
{
	int error = cu.push(place.context);

	if (!error)
		*previous = relax_capture();
	return error;
}

static void leave(int previous)
{
	void *context;

	cu.swap_capture_mode(&previous);
	cu.pop(&context);
}

static int export_dmabuf(void *start, size_t size, int device, int *fd, uint64_t *offset)
{
	int able = 0;

	*offset = 0;
	if (!cu.range_handle || cu.device_attribute(&able, HAS_DMABUF, device) || !able)
		return SL_GPU_UNSUPPORTED;
	return cu.range_handle(fd, start, size, DMABUF_HANDLE, THROUGH_PCIE)
	               ? cu.range_handle(fd, start, size, DMABUF_HANDLE, 0)
	               : 0;
}

static int flush_remote_writes(int device)
{
	int ordering = 0;

	if (!cu.device_attribute(&ordering, WRITES_ORDERING, device) &&
	    ordering >= ORDERED_FOR_OWNER)
		return 0;
	return cu.flush ? cu.flush(0, ORDERED_FOR_OWNER) : SL_GPU_UNSUPPORTED;
}

static struct sl_gpu_driver driver = {
	.name = "CUDA",
	.explain = explain,
	.classify = classify,
	.count = count,
	.place = find_place,
	.generation = generation,
	.has_atomics_on = has_atomics_on,
	.enter = enter,
	.leave = leave,
	.stream_wait = stream_wait,
	.event_query = event_query,
	.export_dmabuf = export_dmabuf,
	.flush_remote_writes = flush_remote_writes,
};

/* A name without its _v2 would resolve too, to an older interface. */
static const struct sl_gpu_symbol symbols[] = {
	{ "cuInit", &cu.init, false },
	{ "cuGetErrorName", &cu.error_name, false },
	{ "cuDeviceGetCount", &cu.device_count, false },
	{ "cuDeviceGetAttribute", &cu.device_attribute, false },
	{ "cuDeviceGetPCIBusId", &driver.bus_id, false },
	{ "cuDeviceGetByPCIBusId", &cu.device_at, true },
	{ "cuDeviceGetP2PAttribute", &cu.peer_attribute, true },
	{ "cuDevicePrimaryCtxRetain", &cu.retain_primary, false },
	{ "cuCtxGetCurrent", &cu.current, false },
	{ "cuCtxGetDevice", &cu.current_device, false },
	{ "cuCtxGetId", &cu.context_id, true },
	{ "cuCtxPushCurrent_v2", &cu.push, false },
	{ "cuCtxPopCurrent_v2", &cu.pop, false },
	{ "cuPointerGetAttributes", &cu.attributes, false },
	{ "cuPointerSetAttribute", &cu.set_attribute, false },
	{ "cuMemAlloc_v2", &driver.alloc, false },
	{ "cuMemAlloc_v2", &driver.alloc_coherent, false },
	{ "cuMemFree_v2", &driver.free, false },
	{ "cuMemHostRegister_v2", &driver.host_register, false },
	{ "cuMemHostUnregister", &driver.host_unregister, false },
	{ "cuMemHostGetDevicePointer_v2", &driver.host_device_pointer, false },
	{ "cuMemcpyAsync", &driver.copy, false },
	{ "cuStreamCreate", &driver.stream_create, false },
	{ "cuStreamSynchronize", &cu.stream_wait, false },
	{ "cuThreadExchangeStreamCaptureMode", &cu.swap_capture_mode, false },
	{ "cuStreamDestroy_v2", &driver.stream_destroy, false },
	{ "cuEventCreate", &driver.event_create, false },
	{ "cuEventRecord", &driver.event_record, false },
	{ "cuEventQuery", &cu.event_query, false },
	{ "cuEventDestroy_v2", &driver.event_destroy, false },
	{ "cuIpcGetMemHandle", &driver.ipc_get, false },
	{ "cuIpcOpenMemHandle_v2", &driver.ipc_open, false },
	{ "cuIpcCloseMemHandle", &driver.ipc_close, false },
	{ "cuMemGetHandleForAddressRange", &cu.range_handle, true },
	{ "cuFlushGPUDirectRDMAWrites", &cu.flush, true },
	{ 0 },
};

const struct sl_gpu_vendor sl_cuda = { { "libcuda.so.1" }, symbols, &driver };

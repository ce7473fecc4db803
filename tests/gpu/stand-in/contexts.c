/* contexts.c: devices, contexts, and failures on demand. */
#include <pthread.h>
#include <stdio.h>

#include "stand-in.h"

#define DEPTH 8

int objects;
static pthread_mutex_t lock = PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP;
static struct context primaries[DEVICES];
static _Thread_local struct context *stack[DEPTH];
static _Thread_local int depth;
static bool started, lasting;
static const char *failing, *failed;
static long countdown;

/* Of the calls from now on, the one of this number fails; with `for_good`, its later ones too. */
void stand_in_fail(long number, bool for_good)
{
	pthread_mutex_lock(&lock);
	countdown = number;
	lasting = for_good;
	failing = failed = NULL;
	pthread_mutex_unlock(&lock);
}

/* The name of that call, or NULL if there have been fewer. */
const char *stand_in_failed(void)
{
	return failed;
}

int stand_in_objects(void)
{
	return objects;
}

static bool is_to_fail(const char *name)
{
	if (countdown && !--countdown) {
		failed = name;
		failing = lasting ? name : NULL;
		return true;
	}
	return failing && !strcmp(failing, name);
}

int begin(const char *name, unsigned needs)
{
	pthread_mutex_lock(&lock);
	if (needs & (STARTED | CONTEXT) && !started)
		return NOT_INITIALIZED;
	if (needs & CONTEXT && (!current() || !current()->id))
		return current() ? CONTEXT_IS_DESTROYED : INVALID_CONTEXT;
	return !(needs & SURE) && is_to_fail(name) ? UNKNOWN : 0;
}

void end(const int *refusal)
{
	pthread_mutex_unlock(&lock);
}

struct context *current(void)
{
	return depth ? stack[depth - 1] : NULL;
}

static bool is_device(int device)
{
	return device >= 0 && device < DEVICES;
}

int cuInit(unsigned flags)
{
	if (!started)
		failing = getenv("STAND_IN_FAIL");
	CALL(NOTHING);
	started = true;
	return flags ? INVALID_VALUE : 0;
}

int cuGetErrorName(int error, const char **name)
{
	static _Thread_local char text[32];

	snprintf(text, sizeof(text), "CUDA_ERROR_%d", error);
	*name = error == UNKNOWN ? "CUDA_ERROR_UNKNOWN" : text;
	return 0;
}

int cuDeviceGetCount(int *count)
{
	CALL(STARTED);
	*count = DEVICES;
	return 0;
}

int cuDeviceGet(int *device, int ordinal)
{
	CALL(STARTED | SURE);
	*device = ordinal;
	return is_device(ordinal) ? 0 : INVALID_DEVICE;
}

/* It has virtual memory, pools and dmabufs, and does not order an adapter's writes. */
int cuDeviceGetAttribute(int *value, int attribute, int device)
{
	CALL(STARTED);
	*value = attribute == 102 || attribute == 115 || attribute == 124;
	return is_device(device) ? 0 : INVALID_DEVICE;
}

int cuDeviceGetPCIBusId(char *text, int size, int device)
{
	CALL(STARTED);
	snprintf(text, (size_t)size, "0000:%02X:00.0", 0x1B + 0x80 * device);
	return is_device(device) ? 0 : INVALID_DEVICE;
}

int cuDeviceCanAccessPeer(int *able, int device, int peer)
{
	*able = device != peer;
	return 0;
}

int cuDevicePrimaryCtxRetain(struct context **context, int device)
{
	static uint64_t ids;

	CALL(STARTED);
	if (!is_device(device))
		return INVALID_DEVICE;
	*context = &primaries[device];
	if (!primaries[device].id)
		primaries[device] = (struct context){ device, ++ids };
	return 0;
}

int cuDevicePrimaryCtxGetState(int device, unsigned *flags, int *active)
{
	CALL(STARTED | SURE);
	*flags = 0;
	*active = is_device(device) && primaries[device].id;
	return 0;
}

int cuDevicePrimaryCtxReset_v2(int device)
{
	CALL(STARTED | SURE);
	if (!is_device(device))
		return INVALID_DEVICE;
	free_memory_of(&primaries[device]);
	primaries[device].id = 0;
	return 0;
}

int cuCtxGetCurrent(struct context **context)
{
	CALL(STARTED);
	*context = current();
	return 0;
}

int cuCtxSetCurrent(struct context *context)
{
	CALL(STARTED | SURE);
	depth -= depth > 0;
	if (context)
		stack[depth++] = context;
	return 0;
}

int cuCtxPushCurrent_v2(struct context *context)
{
	CALL(STARTED);
	if (!context || depth == DEPTH)
		return INVALID_CONTEXT;
	stack[depth++] = context;
	return 0;
}

int cuCtxPopCurrent_v2(struct context **context)
{
	if (!depth)
		return INVALID_CONTEXT;
	if (context)
		*context = current();
	depth--;
	return 0;
}

int cuCtxGetDevice(int *device)
{
	CALL(CONTEXT);
	*device = current()->device;
	return 0;
}

int cuCtxGetId(const struct context *context, uint64_t *id)
{
	CALL(STARTED);
	*id = context ? context->id : 0;
	return *id ? 0 : CONTEXT_IS_DESTROYED;
}

int cuFlushGPUDirectRDMAWrites(int target, int scope)
{
	CALL(CONTEXT);
	return 0;
}

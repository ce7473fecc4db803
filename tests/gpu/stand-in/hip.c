/* hip.c: the same stand-in under the names of HIP 6, where they behave differently. Those that do
 * not are aliases, which the link makes. */
#include "stand-in.h"

int cuInit(unsigned flags);
int cuGetErrorName(int error, const char **name);
int cuDevicePrimaryCtxRetain(struct context **context, int device);
int cuCtxSetCurrent(struct context *context);
int cuPointerGetAttribute(void *value, int name, const void *pointer);
int cuMemcpyAsync(void *to, const void *from, size_t length, void *stream);

const char *hipGetErrorName(int error)
{
	const char *name;

	cuGetErrorName(error, &name);
	return name;
}

int hipGetLastError(void)
{
	return 0;
}

int hipRuntimeGetVersion(int *version)
{
	*version = 60300000;
	return 0;
}

int hipGetDevice(int *device)
{
	*device = current() ? current()->device : 0;
	return 0;
}

int hipSetDevice(int device)
{
	struct context *context;
	const int error = cuDevicePrimaryCtxRetain(&context, device);

	return error ? error : cuCtxSetCurrent(context);
}

int hipPointerGetAttribute(void *value, int name, const void *pointer)
{
	const int error = cuInit(0);

	return error ? error : cuPointerGetAttribute(value, name, pointer);
}

int hipMemcpyAsync(void *to, const void *from, size_t length, int direction, void *stream)
{
	return direction == 4 ? cuMemcpyAsync(to, from, length, stream) : INVALID_VALUE;
}

/* driver.c: finds the vendor's library, which then stays loaded. */
#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "gpu/vendor.h"

static pthread_once_t sought = PTHREAD_ONCE_INIT;
static const struct sl_gpu_driver *loaded;
static char why_not[160] = "there is no libcuda.so.1, and no libamdhip64.so with /dev/kfd; install "
			   "the GPU's driver, or add its folder to LD_LIBRARY_PATH";

static bool bind_symbols(const struct sl_gpu_vendor *vendor, void *library, const char *name)
{
	for (const struct sl_gpu_symbol *symbol = vendor->symbols; symbol->name; symbol++) {
		void *address = dlsym(library, symbol->name);

		if (!address && !symbol->optional) {
			snprintf(why_not, sizeof(why_not), "%s has no %s; install a later driver",
			         name, symbol->name);
			return false;
		}
		memcpy(symbol->slot, &address, sizeof(address));
	}
	return true;
}

static bool load(const struct sl_gpu_vendor *vendor, int flags)
{
	for (const char *const *name = vendor->libraries; *name && !loaded; name++) {
		void *library = dlopen(*name, RTLD_NOW | RTLD_LOCAL | flags);

		if (library && bind_symbols(vendor, library, *name))
			loaded = vendor->driver;
		else if (library)
			dlclose(library);
	}
	return loaded;
}

/* Where both are installed, the program's own comes first. AMD's is also installed for building,
 * and is slow to load, so it needs the kernel's device. */
static void seek(void)
{
	if (!load(&sl_hip, RTLD_NOLOAD) && !load(&sl_cuda, 0) && !access("/dev/kfd", F_OK))
		load(&sl_hip, 0);
}

const struct sl_gpu_driver *sl_gpu_driver(const struct sl_env *env, const char **why)
{
	if (env->system->gpu)
		return env->system->gpu;
	pthread_once(&sought, seek);
	if (!loaded && why)
		*why = why_not;
	return loaded;
}

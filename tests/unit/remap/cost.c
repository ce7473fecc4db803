/* Prints the microseconds that the registration cache takes, as medians, by the buffer's size.
 *
 *   hit      finding a registration, with its checks
 *   miss     making one, and dropping it
 *   written  a use of a buffer that the program writes each time, less the writing itself
 *   faults   what marks add to the first write after a miss
 *
 * Without an adapter, io_uring pins the pages instead, and a miss lacks the adapter's own share.
 */
#include <errno.h>
#include <linux/io_uring.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

#include "device/device.h"
#include "memory/regcache.h"
#include "pair.h"

#define ROUNDS 15

static struct sl_env env = { .system = &sl_linux };
static struct sl_domain *verbs;
static struct sl_regcache *cache;
static int ring;

static int pin(__attribute__((unused)) struct sl_domain *domain, void *start, size_t length,
               __attribute__((unused)) unsigned access, struct sl_keys **keys)
{
	struct iovec buffer = { start, length };

	*keys = NULL;
	return syscall(SYS_io_uring_register, ring, IORING_REGISTER_BUFFERS, &buffer, 1) ? -errno
	                                                                                 : 0;
}

static void unpin(__attribute__((unused)) struct sl_domain *domain,
                  __attribute__((unused)) struct sl_keys *keys)
{
	syscall(SYS_io_uring_register, ring, IORING_UNREGISTER_BUFFERS, NULL, 0);
}

static bool pins_pages(__attribute__((unused)) const struct sl_keys *keys)
{
	return true;
}

static const struct sl_device io_uring = { .register_memory = pin,
	                                   .deregister_memory = unpin,
	                                   .pins_pages = pins_pages };
static struct sl_domain stand_in = { &io_uring, 1 };

static double use(char *buffer, size_t length, int times)
{
	uint64_t start = sl_now(&env);
	struct sl_stats stats = { 0 };
	struct sl_pin *pin;

	for (int i = 0; i < times; i++) {
		REQUIRE(!sl_regcache_pin(cache, buffer, length, SL_ACCESS_REMOTE_READ, &stats,
		                         &pin));
		sl_regcache_release(cache, pin);
	}
	REQUIRE(times == 1 || !stats.reg_misses);
	return (double)(sl_now(&env) - start) / SL_MICROSECOND / times;
}

static double flush(void)
{
	uint64_t start = sl_now(&env);

	sl_regcache_flush(cache);
	return (double)(sl_now(&env) - start) / SL_MICROSECOND;
}

static double write_pages(volatile char *buffer, size_t length)
{
	size_t page = (size_t)sysconf(_SC_PAGESIZE);
	uint64_t start = sl_now(&env);

	for (size_t i = 0; i < length; i += page)
		buffer[i]++;
	return (double)(sl_now(&env) - start) / SL_MICROSECOND;
}

static int compare(const void *one, const void *other)
{
	const double *a = one, *b = other;

	return (*a > *b) - (*a < *b);
}

static double median(double *times)
{
	qsort(times, ROUNDS, sizeof(*times), compare);
	return times[ROUNDS / 2];
}

static void measure(size_t length)
{
	char *buffer =
		mmap(NULL, length, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	double hit[ROUNDS], miss[ROUNDS], written[ROUNDS], faults[ROUNDS];

	REQUIRE(buffer != MAP_FAILED);
	madvise(buffer, length, MADV_NOHUGEPAGE);
	write_pages(buffer, length);
	for (int i = 0; i < ROUNDS; i++) {
		miss[i] = use(buffer, length, 1);
		hit[i] = use(buffer, length, 50);
		miss[i] += flush();
		faults[i] = write_pages(buffer, length);
		faults[i] -= write_pages(buffer, length);
	}
	for (int i = -30; i < ROUNDS; i++) {
		write_pages(buffer, length);
		written[SL_MAX(i, 0)] = use(buffer, length, 1);
	}
	printf("%8zu KiB %10.2f %10.2f %10.2f %10.2f\n", length >> 10, median(hit), median(miss),
	       median(written), median(faults));
	flush();
}

int main(void)
{
	struct io_uring_params parameters = { 0 };
	char why[1024];

	REQUIRE(!sl_config_read(&env.config, env.system, NULL));
	if (sl_verbs_device.open_domain(&env, &verbs, why, sizeof(why)) || !verbs) {
		ring = (int)syscall(SYS_io_uring_setup, 1, &parameters);
		REQUIRE(ring >= 0);
	}
	REQUIRE(!sl_regcache_open(&env, verbs ? verbs : &stand_in, &cache) &&
	        sl_regcache_keeps(cache));
	printf("%12s %10s %10s %10s %10s\n", verbs ? "adapter" : "io_uring", "hit", "miss",
	       "written", "faults");
	for (size_t length = 16 * SL_KIB; length <= 64 * SL_MIB; length *= 4)
		measure(length);
	sl_regcache_close(cache);
	if (verbs)
		sl_verbs_device.close_domain(verbs);
	return 0;
}

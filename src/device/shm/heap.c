/* heap.c: the device's domain, which is one file for the regions that peers map. */
#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "device/shm/shm.h"

int sl_shm_open_domain(const struct sl_env *env, struct sl_domain **opened, char *why,
                       size_t why_size)
{
	struct sl_shm_domain *shm;
	int fd;

	snprintf(why, why_size, "SLUICE_DEVICES or SLUICE_ATOMICS leaves it out");
	/* The adapter's atomics are atomic only with each other, so every origin must use them. */
	if (!env->config.devices.shm || env->config.atomics == SL_ATOMICS_ADAPTER)
		return 0;
	shm = sl_zalloc(env, sizeof(*shm));
	fd = shm ? sl_shm_calls(env)->create_file("sluice-heap") : -ENOMEM;
	if (fd < 0) {
		sl_error(
			env,
			"cannot create shared memory: %s; allow memfd_create, or check 'ulimit -n'",
			strerror(-fd));
		sl_free(env, shm);
		return fd;
	}
	*shm = (struct sl_shm_domain){ .domain = { &sl_shm_device, 1 }, .env = env, .heap_fd = fd };
	pthread_mutex_init(&shm->heap_lock, NULL);
	sl_yama_admit_job(env);
	*opened = &shm->domain;
	return 0;
}

void sl_shm_close_domain(struct sl_domain *domain)
{
	struct sl_shm_domain *shm = sl_shm_domain(domain);

	shm->env->system->close(shm->env->system, shm->heap_fd);
	pthread_mutex_destroy(&shm->heap_lock);
	sl_free(shm->env, shm);
}

static size_t whole_pages(size_t length)
{
	return sl_align_up(length, (size_t)sysconf(_SC_PAGESIZE));
}

int sl_shm_heap_alloc(struct sl_domain *domain, size_t length, void **base, uint64_t *offset)
{
	struct sl_shm_domain *shm = sl_shm_domain(domain);
	const struct sl_shm_calls *calls = sl_shm_calls(shm->env);
	int error;

	length = whole_pages(length);
	pthread_mutex_lock(&shm->heap_lock);
	*offset = shm->heap_size;
	error = calls->resize_file(shm->heap_fd, shm->heap_size + length);
	shm->heap_size += error ? 0 : length;
	pthread_mutex_unlock(&shm->heap_lock);
	if (error)
		return error;
	if (calls->allocate_pages(shm->heap_fd, *offset, length))
		return -ENOMEM;
	if (!calls->map(shm->heap_fd, *offset, length, true, base))
		return 0;
	calls->punch_hole(shm->heap_fd, *offset, length);
	return -ENOMEM;
}

void sl_shm_heap_free(struct sl_domain *domain, void *base, size_t length, uint64_t offset)
{
	const struct sl_shm_domain *shm = sl_shm_domain(domain);

	sl_shm_heap_unmap(domain, base, length);
	sl_shm_calls(shm->env)->punch_hole(shm->heap_fd, offset, whole_pages(length));
}

int sl_shm_heap_map(struct sl_lane *lane, uint64_t offset, size_t length, bool writable,
                    void **base)
{
	const struct sl_shm_calls *calls = sl_shm_rail(lane->rail)->calls;
	int fd = sl_shm_lane(lane)->heap_fd;
	size_t size;

	if (calls->file_size(fd, &size))
		return 0;
	if (offset > size || length > size - offset)
		return -EPROTO;
	calls->map(fd, offset, length, writable, base);
	return 0;
}

void sl_shm_heap_unmap(struct sl_domain *domain, void *base, size_t length)
{
	sl_shm_calls(sl_shm_domain(domain)->env)->unmap(base, length);
}

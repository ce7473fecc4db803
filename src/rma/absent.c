/* absent.c: refuses one-sided operations, which are not built yet. */
#include <errno.h>

#include "rma/rma.h"

#pragma GCC diagnostic ignored "-Wunused-parameter"
int sl_regions_open(const struct sl_env *env, struct sl_verbs *verbs, struct sl_regcache *cache,
                    int heap_fd, struct sl_regions **regions)
{
	return 0;
}
void sl_regions_close(struct sl_regions *regions)
{
}
int sl_rma_open(struct sl_link *link, struct sl_regions *regions, struct sl_rma **rma)
{
	return 0;
}
void sl_rma_close(struct sl_rma *rma)
{
}
int sl_rma_handle(struct sl_rma *rma, struct sl_peer *peer, const struct sl_message *message,
                  const char **flaw)
{
	*flaw = "a one-sided message";
	return -EPROTO;
}
void sl_rma_finished(struct sl_rma *rma, struct sl_post *post)
{
}
void sl_rma_advance(struct sl_rma *rma, bool resting)
{
}
bool sl_rma_idle(const struct sl_rma *rma, const struct sl_peer *peer)
{
	return true;
}
void sl_rma_lose(struct sl_rma *rma, struct sl_peer *peer)
{
}
int sluice_region_register(sluice_context *context, void *base, size_t length, uint32_t access,
                           sluice_region **region)
{
	return -ENOSYS;
}
int sluice_region_alloc(sluice_context *context, size_t length, uint32_t access,
                        sluice_region **region)
{
	return -ENOSYS;
}
void *sluice_region_base(const sluice_region *region)
{
	return NULL;
}
uint64_t sluice_region_key(const sluice_region *region)
{
	return 0;
}
int sluice_region_close(sluice_region *region)
{
	return -ENOSYS;
}
int sluice_put(sluice_endpoint *endpoint, sluice_peer peer, const struct iovec *iov, size_t count,
               uint64_t address, uint64_t key, uint64_t data, uint32_t flags, void *context)
{
	return -ENOSYS;
}
int sluice_get(sluice_endpoint *endpoint, sluice_peer peer, const struct iovec *iov, size_t count,
               uint64_t address, uint64_t key, uint32_t flags, void *context)
{
	return -ENOSYS;
}
int sluice_atomic(sluice_endpoint *endpoint, sluice_peer peer, const struct sluice_atomic *atomic,
                  uint32_t flags, void *context)
{
	return -ENOSYS;
}
size_t sluice_atomic_max_count(sluice_context *context, uint32_t op, uint32_t type)
{
	return 0;
}
int sluice_fence(sluice_endpoint *endpoint, sluice_peer peer)
{
	return -ENOSYS;
}
int sluice_flush(sluice_endpoint *endpoint, sluice_peer peer, int timeout_ms)
{
	return -ENOSYS;
}

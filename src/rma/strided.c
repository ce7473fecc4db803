/* strided.c: accesses whose target is in blocks of equal length. Only a CPU applies them. */
#include "rma/internal.h"

void sl_strided_update(const struct sl_access *access, uint8_t *remote, sl_updater *update)
{
	struct sl_access one;

	if (!access->block) {
		update(access, remote);
		return;
	}
	one = *access;
	one.length = access->block;
	for (uint64_t at = 0; at < access->length; at += access->block, remote += access->stride) {
		one.operand = access->operand ? access->operand + at : NULL;
		one.compare = access->compare ? access->compare + at : NULL;
		one.result = access->result ? access->result + at : NULL;
		update(&one, remote);
	}
}

void sl_strided_copy(const struct sl_access *access, uint8_t *remote, uint8_t *local)
{
	uint64_t length = access->length, block = access->block, stride = access->stride;
	bool put = access->kind == SL_RMA_PUT;

	for (uint64_t at = 0; at < length; at += block, remote += stride)
		sl_rma_copy(put, remote, local + at, block);
}

size_t sl_strided_cut(const struct sl_access *access, uint64_t offset, size_t length,
                      struct sl_wire_rma *header)
{
	uint64_t within = offset % access->block;

	header->address = access->address + offset / access->block * access->stride + within;
	if (within || length < access->block)
		return SL_MIN(length, access->block - within);
	header->block = (uint32_t)access->block;
	header->stride = access->stride;
	return length - length % access->block;
}

#include "hosts/ompi/stream.h"

#include "opal/datatype/opal_datatype_internal.h"

#define LINE 64
#define LINES_AHEAD ((size_t)16)

static struct sl_ompi_stream *stream_of(struct sluice_packer *packer)
{
	return SL_OMPI_OWNER(packer, struct sl_ompi_stream, packer);
}

/* Returns the bytes that it moved. */
static size_t convert(opal_convertor_t *convertor, bool packing, void *bytes, size_t length)
{
	struct iovec iov = { bytes, length };
	uint32_t pieces = 1;

	if (length)
		(packing ? opal_convertor_pack : opal_convertor_unpack)(convertor, &iov, &pieces,
		                                                        &length);
	return length;
}

/* Returns the bytes that it took. */
static size_t take_spill(struct sl_ompi_stream *stream, uint8_t *to, size_t length)
{
	length = SL_OMPI_MIN(length, stream->spill_end - stream->spill_at);
	if (length)
		memcpy(to, stream->spill + stream->spill_at, length);
	stream->spill_at += length;
	return length;
}

static void pack_any(struct sluice_packer *packer, size_t offset, void *to, size_t length)
{
	struct sl_ompi_stream *stream = stream_of(packer);
	size_t done = take_spill(stream, to, length);

	done += convert(&stream->convertor, true, (uint8_t *)to + done, length - done);
	if (done == length)
		return;
	stream->spill_at = 0;
	stream->spill_end = convert(&stream->convertor, true, stream->spill, sizeof(stream->spill));
	take_spill(stream, (uint8_t *)to + done, length - done);
}

static void unpack_any(struct sluice_packer *packer, size_t offset, const void *from, size_t length)
{
	convert(&stream_of(packer)->convertor, false, (void *)from, length);
}

SL_OMPI_INLINE void copy_blocks(uintptr_t spread, size_t stride, uint8_t *packed, size_t block,
                                size_t count, bool packing)
{
#pragma GCC unroll 16
	for (; count; count--, spread += stride, packed += block)
		memcpy(packing ? packed : (void *)spread, packing ? (void *)spread : packed, block);
}

/* `block` is a constant, so that each copy is a move or two. Such moves alone would ask for few
 * cache lines at a time. */
SL_OMPI_INLINE void copy_short_blocks(uintptr_t spread, size_t stride, uint8_t *packed,
                                      size_t block, size_t count, bool packing)
{
	const size_t group = LINE / block;

	for (; count >= group; count -= group, spread += group * stride, packed += group * block) {
		__builtin_prefetch((void *)(spread + LINES_AHEAD * group * stride));
		if (group > 1)
			__builtin_prefetch(
				(void *)(spread + (LINES_AHEAD * group + group / 2) * stride));
		if (!packing)
			__builtin_prefetch((void *)((uintptr_t)packed + 2 * LINES_AHEAD * LINE));
		copy_blocks(spread, stride, packed, block, group, packing);
	}
	while (count--)
		copy_blocks(spread + count * stride, 0, packed + count * block, block, 1, packing);
}

SL_OMPI_INLINE void copy_vector(const struct sl_ompi_stream *stream, size_t offset, uint8_t *packed,
                                size_t length, bool packing)
{
	const size_t block = stream->block, stride = stream->stride, skip = offset % block;
	const size_t head = skip ? SL_OMPI_MIN(length, block - skip) : 0;
	const size_t whole = (length - head) / block, tail = (length - head) % block;
	uintptr_t spread = stream->start + offset / block * stride;

	if (skip) {
		copy_blocks(spread + skip, 0, packed, head, 1, packing);
		spread += stride;
		packed += head;
	}
	if (block == 4)
		copy_short_blocks(spread, stride, packed, 4, whole, packing);
	else if (block == 8)
		copy_short_blocks(spread, stride, packed, 8, whole, packing);
	else if (block == 16)
		copy_short_blocks(spread, stride, packed, 16, whole, packing);
	else if (block == 32)
		copy_short_blocks(spread, stride, packed, 32, whole, packing);
	else if (block == LINE)
		copy_short_blocks(spread, stride, packed, LINE, whole, packing);
	else
		copy_blocks(spread, stride, packed, block, whole, packing);
	copy_blocks(spread + whole * stride, 0, packed + whole * block, tail, !!tail, packing);
}

static void pack_vector(struct sluice_packer *packer, size_t offset, void *to, size_t length)
{
	copy_vector(stream_of(packer), offset, to, length, true);
}

static void unpack_vector(struct sluice_packer *packer, size_t offset, const void *from,
                          size_t length)
{
	copy_vector(stream_of(packer), offset, (void *)from, length, false);
}

/* Open MPI describes a vector, or a block with a gap after it, in one element. */
static bool describe_vector(struct sl_ompi_stream *stream, struct sl_ompi_data data)
{
	const opal_datatype_t *type = &data.type->super;
	const ptrdiff_t extent = type->ub - type->lb;
	const ddt_elem_desc_t *element;

	if (type->opt_desc.used != 1 || sl_data_is_contiguous(data) || sl_data_on_device(data))
		return false;
	element = &type->opt_desc.desc[0].elem;
	if (element->count > 1 && data.count > 1 &&
	    (ptrdiff_t)element->count * element->extent != extent)
		return false;
	stream->start = (uintptr_t)data.buffer + (uintptr_t)element->disp;
	stream->block = type->size / element->count;
	stream->stride = (size_t)(element->count > 1 ? element->extent : extent);
	return true;
}

void sl_stream_open(struct sl_ompi_stream *stream, struct sl_ompi_data data, bool packing)
{
	if (describe_vector(stream, data)) {
		stream->packer = (struct sluice_packer){ pack_vector, unpack_vector };
		return;
	}
	stream->packer = (struct sluice_packer){ pack_any, unpack_any };
	stream->block = stream->spill_at = stream->spill_end = 0;
	sl_data_convert(data, packing, &stream->convertor);
}

void sl_stream_close(struct sl_ompi_stream *stream)
{
	if (!stream->block)
		OBJ_DESTRUCT(&stream->convertor);
}

void sl_data_pack(struct sl_ompi_data data, void *to)
{
	struct sl_ompi_stream stream;

	sl_stream_open(&stream, data, true);
	stream.packer.pack(&stream.packer, 0, to, sl_data_length(data));
	sl_stream_close(&stream);
}

void sl_data_unpack(struct sl_ompi_data data, const void *from, size_t length)
{
	struct sl_ompi_stream stream;

	sl_stream_open(&stream, data, false);
	stream.packer.unpack(&stream.packer, 0, from, length);
	sl_stream_close(&stream);
}

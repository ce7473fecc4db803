#include "memory/buffer.h"

struct iovec sl_buffer_run(const struct sl_buffer *buffer, size_t offset)
{
	const struct iovec *piece = buffer->iov;

	if (!buffer->pieces)
		return (struct iovec){ buffer->bytes + offset, buffer->length - offset };
	while (offset >= piece->iov_len)
		offset -= piece++->iov_len;
	return (struct iovec){ (uint8_t *)piece->iov_base + offset, piece->iov_len - offset };
}

static SL_NOINLINE void read_pieces(const struct sl_buffer *buffer, size_t offset, void *to,
                                    size_t length)
{
	if (buffer->pieces == SL_PACKED) {
		buffer->packer->pack(buffer->packer, offset, to, length);
		return;
	}
	for (size_t done = 0, step; done < length; done += step) {
		struct iovec run = sl_buffer_run(buffer, offset + done);

		step = SL_MIN(run.iov_len, length - done);
		sl_copy((uint8_t *)to + done, run.iov_base, step);
	}
}

void sl_buffer_read(const struct sl_buffer *buffer, size_t offset, void *to, size_t length)
{
	if (!length)
		return;
	if (sl_unlikely(buffer->pieces))
		read_pieces(buffer, offset, to, length);
	else
		sl_copy(to, buffer->bytes + offset, length);
}

static SL_NOINLINE void write_pieces(const struct sl_buffer *buffer, size_t offset,
                                     const void *from, size_t length)
{
	if (buffer->pieces == SL_PACKED) {
		buffer->packer->unpack(buffer->packer, offset, from, length);
		return;
	}
	for (size_t done = 0, step; done < length; done += step) {
		struct iovec run = sl_buffer_run(buffer, offset + done);

		step = SL_MIN(run.iov_len, length - done);
		sl_copy(run.iov_base, (const uint8_t *)from + done, step);
	}
}

void sl_buffer_write(const struct sl_buffer *buffer, size_t offset, const void *from, size_t length)
{
	if (!length || offset >= buffer->length)
		return;
	length = SL_MIN(length, buffer->length - offset);
	if (sl_unlikely(buffer->pieces))
		write_pieces(buffer, offset, from, length);
	else
		sl_copy(buffer->bytes + offset, from, length);
}

void sl_buffer_copy(const struct sl_buffer *to, size_t to_offset, const struct sl_buffer *from,
                    size_t from_offset, size_t length)
{
	uint8_t packed[SL_PAGE];

	for (size_t done = 0, step; done < length; done += step) {
		struct iovec run = from->pieces == SL_PACKED
		                           ? (struct iovec){ packed, sizeof(packed) }
		                           : sl_buffer_run(from, from_offset + done);

		step = SL_MIN(run.iov_len, length - done);
		if (from->pieces == SL_PACKED)
			sl_buffer_read(from, from_offset + done, packed, step);
		sl_buffer_write(to, to_offset + done, run.iov_base, step);
	}
}

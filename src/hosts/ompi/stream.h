/* stream.h: packs or unpacks a message part by part, as Sluice asks. */
#ifndef SL_HOSTS_OMPI_STREAM_H
#define SL_HOSTS_OMPI_STREAM_H

#include "hosts/ompi/data.h"

struct sl_ompi_stream {
	struct sluice_packer packer;
	/* Equal blocks at equal distances need no convertor. For any other type `block` is 0. */
	uintptr_t start;
	size_t block, stride;
	opal_convertor_t convertor;
	/* A convertor packs whole elements, and a part may end inside one. */
	uint8_t spill[64];
	size_t spill_at, spill_end;
};

void sl_stream_open(struct sl_ompi_stream *stream, struct sl_ompi_data data, bool packing);
void sl_stream_close(struct sl_ompi_stream *stream);

/* Copy all the bytes to `to`, and the first `length` from `from`. */
void sl_data_pack(struct sl_ompi_data data, void *to);
void sl_data_unpack(struct sl_ompi_data data, const void *from, size_t length);

#endif

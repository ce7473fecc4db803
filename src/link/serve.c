#include "link/serve.h"

static bool is_offered(const struct sl_peer *peer, const struct sl_request *send)
{
	return send && send->state == SL_REQUEST_AWAITING_CTS && send->done.peer == peer->index &&
	       send->rndv.readable;
}

const char *sl_serve_read(struct sl_link *link, struct sl_path *path,
                          const struct sl_stream_read *read)
{
	const struct sl_request *send = sl_request_by_id(link->attr.requests, read->id);
	struct iovec pieces[SLUICE_IOV_MAX];
	unsigned count = 0;

	if (!is_offered(path->peer, send) || read->offset > send->buffer.length ||
	    read->length >
	            SL_MIN(send->buffer.length - read->offset, path->lane->rail->max_transfer))
		return "a read of bytes that it was not offered";
	for (size_t done = 0; done < read->length; done += pieces[count++].iov_len) {
		pieces[count] = sl_buffer_run(&send->buffer, read->offset + done);
		pieces[count].iov_len = SL_MIN(pieces[count].iov_len, read->length - done);
	}
	path->lane->rail->ops->serve(path->lane, read->id, pieces, count);
	return NULL;
}

bool sl_serve_uses(const struct sl_peer *peer, const struct sl_request *send)
{
	return sl_peer_can(peer, SL_CAP_STREAM) && sl_peer_first_path(peer) &&
	       sl_peer_lane(peer)->rail->ops->serves(sl_peer_lane(peer), send->id);
}

/* datagram.c: the rail's UD queue pair, which carries handshakes. */
#include <string.h>

#include "device/verbs/rail.h"

#define RECEIVES 256
#define SENDS 64
/* More than SENDS, so that the least recently used handle is hardly ever in flight. */
#define PATHS 256
/* Every UD receive starts with room for a global route header. */
#define GRH_SIZE sizeof(struct ibv_grh)
#define RECEIVE_SIZE (GRH_SIZE + SL_DATAGRAM_MAX)
#define QKEY 0x534c4345
/* On RoCE, making a handle blocks for as long as the neighbour does not answer. A failure is
 * remembered for this many times the time that it took. */
#define BACKOFF_FACTOR 2

struct path {
	struct sl_rail_address port; /* without a queue pair number; many ranks share a port */
	struct ibv_ah *handle;
	uint64_t last_send; /* the value of `sent` just after it was last used */
	uint64_t retry_at;  /* without a handle */
};

struct sl_datagrams {
	struct ibv_comp_channel *channel;
	struct sl_cq receive_cq, send_cq;
	struct ibv_qp *qp;
	struct sl_buffers receives, sends;
	uint64_t sent, completed;
	bool failed, paths_are_stale;
	unsigned path_count;
	struct path paths[PATHS];
};

static int start(struct sl_verbs_rail *rail)
{
	struct sl_datagrams *own = rail->datagrams;
	struct ibv_qp_attr attr = { .qp_state = IBV_QPS_RTS };
	int status = sl_qp_init(rail, own->qp, QKEY);

	if (!status)
		status = sl_buffers_post_all(rail, &own->receives, own->qp);
	if (status)
		return status;
	sl_cq_arm(&own->receive_cq, false);
	status = sl_qp_move(rail, own->qp, IBV_QPS_RTR);
	return status ? status
	              : -rail->calls->modify_qp(own->qp, &attr, IBV_QP_STATE | IBV_QP_SQ_PSN);
}

int sl_datagrams_open(struct sl_verbs_rail *rail)
{
	struct sl_datagrams *own = rail->datagrams = sl_zalloc(rail->env, sizeof(*own));
	struct ibv_qp_init_attr attr = { .qp_type = IBV_QPT_UD,
		                         .cap = { .max_send_wr = SENDS, .max_recv_wr = RECEIVES } };
	int status = own ? sl_channel_open(rail, &own->channel) : -ENOMEM;

	if (!status)
		status = sl_cq_open(rail, &own->receive_cq, RECEIVES, own->channel);
	if (!status)
		status = sl_cq_open(rail, &own->send_cq, SENDS, NULL);
	if (!status)
		status = sl_buffers_alloc(rail, &own->receives, RECEIVES, RECEIVE_SIZE);
	if (!status)
		status = sl_buffers_alloc(rail, &own->sends, SENDS, SL_DATAGRAM_MAX);
	if (status)
		return status;
	attr.send_cq = own->send_cq.cq;
	attr.recv_cq = own->receive_cq.cq;
	status = sl_adapter_create_qp(rail->verbs, rail->adapter, attr, &own->qp);
	if (status)
		return status;
	memcpy(rail->base.address.qpn, &own->qp->qp_num, sizeof(rail->base.address.qpn));
	rail->base.control_fd = own->channel->fd;
	return start(rail);
}

static void forget_paths(struct sl_verbs_rail *rail)
{
	struct sl_datagrams *own = rail->datagrams;

	while (own->path_count)
		if (own->paths[--own->path_count].handle)
			rail->calls->destroy_ah(own->paths[own->path_count].handle);
}

void sl_datagrams_close(struct sl_verbs_rail *rail)
{
	struct sl_datagrams *own = rail->datagrams;

	if (!own)
		return;
	if (own->qp)
		rail->calls->destroy_qp(own->qp);
	forget_paths(rail);
	sl_cq_close(&own->receive_cq);
	sl_cq_close(&own->send_cq);
	if (own->channel)
		rail->calls->destroy_comp_channel(own->channel);
	sl_verbs_free(&rail->verbs->base, own->receives.memory, own->receives.keys);
	sl_verbs_free(&rail->verbs->base, own->sends.memory, own->sends.keys);
	sl_free(rail->env, own);
}

static void reap_sends(struct sl_datagrams *own)
{
	struct ibv_wc entry;

	while (own->completed != own->sent && ibv_poll_cq(own->send_cq.cq, 1, &entry) > 0) {
		own->completed++;
		own->failed |= entry.status != IBV_WC_SUCCESS;
	}
}

/* A send with no route stops the queue pair. It is reset and kept, since peers know its number. */
void sl_datagrams_recover(struct sl_verbs_rail *rail, bool changed)
{
	struct sl_datagrams *own = rail->datagrams;
	struct ibv_wc entry;

	if (!own || rail->failed)
		return;
	reap_sends(own);
	own->paths_are_stale |= changed;
	own->failed |= changed;
	if (!own->failed || sl_qp_move(rail, own->qp, IBV_QPS_RESET))
		return;
	reap_sends(own);
	own->completed = own->sent;
	for (unsigned i = 0; i < RECEIVES && ibv_poll_cq(own->receive_cq.cq, 1, &entry) > 0; i++)
		continue;
	if (own->paths_are_stale)
		forget_paths(rail);
	own->paths_are_stale = false;
	own->failed = start(rail) != 0;
}

/* Returns the entry of that port, else a blank one for it, or NULL if all are in flight. */
static struct path *find_path(struct sl_verbs_rail *rail, struct sl_rail_address port)
{
	struct sl_datagrams *own = rail->datagrams;
	struct path *oldest = own->paths;

	memset(port.qpn, 0, sizeof(port.qpn));
	for (struct path *path = own->paths; path < own->paths + own->path_count; path++) {
		if (!memcmp(&path->port, &port, sizeof(port)))
			return path;
		if (path->last_send < oldest->last_send)
			oldest = path;
	}
	if (own->path_count < PATHS)
		oldest = &own->paths[own->path_count++];
	else if (oldest->last_send > own->completed)
		return NULL;
	else if (oldest->handle)
		rail->calls->destroy_ah(oldest->handle);
	*oldest = (struct path){ .port = port, .last_send = own->completed };
	return oldest;
}

static bool resolve(struct sl_verbs_rail *rail, struct path *path)
{
	if (path->handle)
		return true;

	uint64_t begin = sl_now(rail->env);

	if (begin < path->retry_at)
		return false;

	struct ibv_ah_attr attr =
		sl_port_path(&rail->env->config, rail->port->number, &rail->status, &path->port);

	path->handle = rail->calls->create_ah(rail->adapter->pd, &attr);
	if (path->handle)
		return true;

	int error = errno;
	uint64_t end = sl_now(rail->env);
	char gid[SL_GID_TEXT_SIZE];

	path->retry_at = end + BACKOFF_FACTOR * (end - begin);
	sl_port_gid_text(&path->port, gid);
	sl_debug(rail->env, "%s has no path to %s: %s", rail->base.label, gid, strerror(error));
	return false;
}

int sl_datagram_send(struct sl_rail *base, const struct sl_route *to, const void *data,
                     size_t length, bool introduce)
{
	struct sl_verbs_rail *rail = sl_verbs_rail(base);
	struct sl_datagrams *own = rail->datagrams;

	(void)introduce;
	if (length > SL_DATAGRAM_MAX)
		return -EMSGSIZE;
	if (!base->up)
		return -EAGAIN;
	if (sl_port_affinity(base, &to->rail) < 0)
		return -EHOSTUNREACH;
	sl_datagrams_recover(rail, false);
	if (own->failed || own->sent - own->completed == SENDS)
		return -EAGAIN;

	struct path *path = find_path(rail, to->rail);

	if (!path || !resolve(rail, path))
		return -EAGAIN;

	struct ibv_sge buffer = { sl_buffer_at(&own->sends, own->sent % SENDS), length,
		                  own->sends.keys->lkey[base->port] };
	struct ibv_send_wr *bad, request = {
		.sg_list = &buffer,
		.num_sge = 1,
		.opcode = IBV_WR_SEND,
		.send_flags = IBV_SEND_SIGNALED,
		.wr.ud = { .ah = path->handle, .remote_qkey = QKEY },
	};

	memcpy(&request.wr.ud.remote_qpn, to->rail.qpn, sizeof(to->rail.qpn));
	memcpy((void *)(uintptr_t)buffer.addr, data, length);
	if (ibv_post_send(own->qp, &request, &bad)) {
		own->failed = true;
		sl_datagrams_recover(rail, false);
		return -EAGAIN;
	}
	path->last_send = ++own->sent;
	return 0;
}

/* Returns the length of the next datagram that is queued, or 0. It gives up after a whole queue of
 * empty ones: any that remain came after the CQ was armed, so they have raised an event. */
static size_t take(struct sl_verbs_rail *rail, uint8_t *data)
{
	struct sl_datagrams *own = rail->datagrams;
	struct ibv_wc entry;
	size_t length = 0;

	for (unsigned i = 0; i < RECEIVES && !length; i++) {
		if (ibv_poll_cq(own->receive_cq.cq, 1, &entry) <= 0)
			break;
		if (entry.status != IBV_WC_SUCCESS) {
			own->failed = true;
			continue;
		}
		if (entry.byte_len > GRH_SIZE && entry.byte_len <= RECEIVE_SIZE)
			length = entry.byte_len - GRH_SIZE;
		memcpy(data, (const void *)(uintptr_t)(entry.wr_id + GRH_SIZE), length);
		own->failed |= sl_buffers_post(rail, &own->receives, own->qp, entry.wr_id) != 0;
	}
	return length;
}

size_t sl_datagram_receive(struct sl_rail *base, uint8_t data[SL_DATAGRAM_MAX])
{
	struct sl_verbs_rail *rail = sl_verbs_rail(base);
	struct sl_datagrams *own = rail->datagrams;

	if (!own)
		return 0;

	size_t length = take(rail, data);

	if (length)
		return length;
	sl_channel_clear(rail, own->channel);
	sl_cq_arm(&own->receive_cq, false);
	length = take(rail, data);
	if (!length)
		sl_datagrams_recover(rail, false);
	return length;
}

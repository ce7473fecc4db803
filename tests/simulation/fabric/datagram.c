/* Unreliable datagrams, and the address handles that steer them. */
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "fabric/objects.h"

#define HANDLE_BYTES 96

struct datagram {
	struct sim_timer timer;
	struct sl_list link;
	struct sim_process *sender;
	uint32_t from, to, qkey, length;
	uint16_t lid;
	bool solicited;
	uint8_t data[];
};

/* In the order of sending. */
static struct sl_list under_way = { &under_way, &under_way };

static void dismantle_ah(struct sim_object *object)
{
	struct sim_ah *ah = (struct sim_ah *)object;

	SIM(pd, ah->verbs.pd)->object.users--;
	ah->path.port->adapter->handles--;
}

struct ibv_ah *sim_create_ah(struct ibv_pd *pd, struct ibv_ah_attr *attr)
{
	static const struct sim_kind kind = { "address handle", dismantle_ah };
	struct sim_path path;
	struct sim_ah *ah;

	errno = sim_path_resolve(&path, pd->context, attr);
	if (!errno && path.port->adapter->handles == sim_profile_of(pd->context)->max_ah)
		errno = ENOMEM;
	ah = errno ? NULL
	           : sim_object_at_cost(&kind, sizeof(*ah), pd->context,
	                                (struct sim_cost){ 0, HANDLE_BYTES });
	if (!ah)
		return NULL;
	path.port->adapter->handles++;
	ah->verbs.context = pd->context;
	ah->verbs.pd = pd;
	ah->path = path;
	SIM(pd, pd)->object.users++;
	return &ah->verbs;
}

int sim_destroy_ah(struct ibv_ah *ah)
{
	return sim_object_destroy(&SIM(ah, ah)->object);
}

static void drop(struct datagram *datagram)
{
	sim_timer_cancel(&datagram->timer);
	sl_list_unlink(&datagram->link);
	free(datagram);
}

void sim_drop_datagrams(void)
{
	sl_list_each_safe (node, &under_way)
		drop(SL_OWNER(node, struct datagram, link));
}

static void arrive(struct sim_timer *timer)
{
	struct datagram *datagram = SL_OWNER(timer, struct datagram, timer);
	const struct datagram *earlier = SL_OWNER(datagram->link.previous, struct datagram, link);
	struct sim_qp *qp = sim_find_qp(datagram->to);
	struct sim_cqe entry = {
		.wc = { .opcode = IBV_WC_RECV,
		        .byte_len = SIM_GRH_SIZE + datagram->length,
		        .src_qp = datagram->from,
		        .slid = datagram->lid },
		.solicited = datagram->solicited,
	};

	sim.tallies.datagram_overflow +=
		qp && qp->verbs.state == IBV_QPS_RTS && !sim_has_receive(qp);
	if (qp && (qp->verbs.state == IBV_QPS_RTR || qp->verbs.state == IBV_QPS_RTS) &&
	    qp->qkey == datagram->qkey && sim_has_receive(qp)) {
		sim.tallies.datagram_reordered += datagram->link.previous != &under_way &&
		                                  earlier->from == datagram->from &&
		                                  earlier->to == datagram->to;
		sim_trace("rank %lu gets a datagram of %lu from rank %lu on network %lu",
		          qp->object.process->number, datagram->length,
		          datagram->sender ? datagram->sender->number : 0, qp->path.port->network);
		if (sim_fabric.on_datagram)
			sim_fabric.on_datagram(datagram->sender, qp->object.process, datagram->data,
			                       datagram->length);
		sim_fill_receive(qp, SIM_GRH_SIZE, datagram->data, datagram->length, &entry);
	}
	drop(datagram);
}

static void launch(const struct sim_qp *qp, const struct ibv_send_wr *wr,
                   const struct sim_request *request)
{
	struct datagram *datagram = sim_zalloc(sizeof(*datagram) + request->length);
	uint64_t delay = qp->path.port->latency + sim_jitter();

	*datagram = (struct datagram){
		.timer = { .fire = arrive, .hardware = true },
		.sender = qp->object.process,
		.from = qp->verbs.qp_num,
		.to = wr->wr.ud.remote_qpn,
		.qkey = wr->wr.ud.remote_qkey,
		.length = request->length,
		.lid = sim_port_lid(qp->path.port),
		.solicited = wr->send_flags & IBV_SEND_SOLICITED,
	};
	memcpy(datagram->data, request->data, request->length);
	sl_list_append(&under_way, &datagram->link);
	if (sim_one_in(sim_fabric.weather.datagram_odds))
		delay += sim_spread(SL_SECOND / 2);
	sim_timer_set(&datagram->timer, delay);
}

void sim_inject_datagram(uint32_t qp_number, const void *data, uint32_t length, bool solicited)
{
	struct datagram *datagram = sim_zalloc(sizeof(*datagram) + length);

	*datagram = (struct datagram){ .timer = { .fire = arrive, .hardware = true },
		                       .to = qp_number,
		                       .qkey = sim_find_qp(qp_number)->qkey,
		                       .length = length,
		                       .solicited = solicited };
	memcpy(datagram->data, data, length);
	sl_list_append(&under_way, &datagram->link);
	sim_timer_set(&datagram->timer, 2 * SL_MICROSECOND + sim_jitter());
}

void sim_send_datagram(struct sim_qp *qp, const struct ibv_send_wr *wr,
                       const struct sim_request *request)
{
	const struct sim_path *path = &SIM(ah, wr->wr.ud.ah)->path;
	const struct sim_qp *peer = sim_find_qp(wr->wr.ud.remote_qpn);
	uint32_t length = request->length;

	sim_require(wr->opcode == IBV_WR_SEND && wr->wr.ud.ah->pd == qp->verbs.pd &&
	                    path->port == qp->path.port,
	            "a datagram is not a send, or has the address handle of another port");
	sim_require(length <= 128U << path->port->mtu, "a datagram of %u bytes is above the MTU",
	            length);
	sim_trace("rank %lu sends a datagram of %lu to qp %lu on network %lu", sim.process->number,
	          length, wr->wr.ud.remote_qpn, path->port->network);
	if (!peer && sim_fabric.on_stray)
		sim_fabric.on_stray(wr->wr.ud.remote_qpn, request->data, length);
	if (!peer || peer->verbs.qp_type != IBV_QPT_UD || !peer->path.port ||
	    !sim_share_a_partition(qp, peer) || length > 128U << peer->path.port->mtu ||
	    !sim_path_reaches(path, peer->path.port))
		return;
	if (sim_one_in(sim_fabric.weather.datagram_odds)) {
		sim_tally(datagram_lost);
		return;
	}
	launch(qp, wr, request);
	if (sim_one_in(sim_fabric.weather.datagram_odds)) {
		sim_tally(datagram_repeated);
		launch(qp, wr, request);
	}
}

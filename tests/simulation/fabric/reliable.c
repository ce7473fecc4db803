/* Reliable connections: how requests take effect at the responder, and how answers come back.
 *
 * Requests are accepted in order, packet by packet. A write's bytes reach memory as placement.c
 * has it, and a read fetches its bytes as late as its completion.
 */
#include <string.h>

#include "fabric/objects.h"

#define FOREVER 7

/* The other end, if it would take our packets now. */
static struct sim_qp *responder(const struct sim_qp *qp)
{
	struct sim_qp *peer = sim_find_qp(qp->peer_number);

	if (!peer || (peer->verbs.state != IBV_QPS_RTR && peer->verbs.state != IBV_QPS_RTS) ||
	    peer->peer_number != qp->verbs.qp_num || peer->receive_psn != qp->send_psn ||
	    !sim_share_a_partition(qp, peer) || peer->path.gid_type != qp->path.gid_type ||
	    !sim_path_reaches(&qp->path, peer->path.port))
		return NULL;
	if (sim_fabric.handshakes_lie &&
	    (qp->mtu != peer->mtu || qp->max_reads > peer->max_peer_reads))
		return NULL;
	sim_require(qp->mtu == peer->mtu, "the ends of a connection disagree on the path MTU");
	sim_require(qp->max_reads <= peer->max_peer_reads,
	            "one end may have more reads in flight than the other serves");
	return peer;
}

static bool answers(const struct sim_qp *peer, const struct sim_qp *qp)
{
	return sim_path_reaches(&peer->path, qp->path.port);
}

/* Nothing came back. The adapter tries again after its timeout, and once more gives up. */
static void time_out(struct sim_qp *qp)
{
	sim_timer_cancel(&qp->transmit);
	qp->retries++;
	if (qp->timeout)
		sim_timer_set(&qp->transmit, UINT64_C(4096) << qp->timeout);
}

static void back_off(struct sim_qp *qp, const struct sim_qp *peer)
{
	/* The table of min_rnr_timer, roughly: 10 us at 1, doubling at every second step. */
	uint64_t delay = 10 * SL_MICROSECOND << (peer->rnr_timer ? peer->rnr_timer : 32) / 2;

	sim_require(!sim_fabric.receives_backed,
	            "rank %u sent on qp %u, and rank %u had no receive posted",
	            qp->object.process->number, qp->verbs.qp_num, peer->object.process->number);
	sim_tally(receiver_not_ready);
	sim_trace("qp %lu is not ready to receive", peer->verbs.qp_num);
	if (!answers(peer, qp)) {
		time_out(qp);
	} else if (qp->rnr_limit != FOREVER && qp->rnr_retries >= qp->rnr_limit) {
		sim_qp_fail(qp, IBV_WC_RNR_RETRY_EXC_ERR);
	} else {
		/* Endless retries come further and further apart, which only saves steps. */
		qp->retries = 0;
		qp->rnr_retries += qp->rnr_retries < 32;
		sim_timer_set(&qp->transmit, SL_MIN(delay << qp->rnr_retries / 2,
		                                    SL_MAX(delay, 100 * SL_MILLISECOND)));
	}
}

static bool complete_acknowledged(struct sim_qp *qp, bool promptly);

/* Returns the region that the request names, or NULL after failing both ends. */
static struct sim_mr *admit(struct sim_qp *qp, struct sim_qp *peer, struct sim_request *request,
                            int access)
{
	const char *why = "is used on a queue pair without that right";
	struct sim_mr *mr = peer->access & access
	                            ? sim_remote_region(peer->verbs.pd, request, access, &why)
	                            : NULL;

	if (mr)
		return mr;
	sim_require(sim_fabric.excuses && sim_fabric.excuses(request->remote),
	            "remote key %#x of rank %u's request #%u on qp %u %s", request->rkey,
	            qp->object.process->number, request->number, qp->verbs.qp_num, why);
	sim_tally(access_refused);
	if (!request->delivered) {
		qp->acknowledged = qp->delivered;
		if (!complete_acknowledged(qp, true))
			return NULL;
	}
	sim_qp_fail(qp, qp->first == request ? IBV_WC_REM_ACCESS_ERR : IBV_WC_RETRY_EXC_ERR);
	sim_raise_event(SIM(context, peer->verbs.context), IBV_EVENT_QP_ACCESS_ERR, peer, 0);
	sim_qp_fail(peer, IBV_WC_WR_FLUSH_ERR);
	return NULL;
}

static uint32_t packets_in(const struct sim_qp *qp, uint32_t length)
{
	return (SL_MAX(length, 1) - 1) / (128U << qp->mtu) + 1;
}

static void begin(struct sim_qp *qp, struct sim_request *request)
{
	static uint64_t latest_order;
	static const struct sim_process *latest_sender;
	static const struct sim_port *latest_port;

	if (request->begun)
		return;
	request->begun = true;
	sim.tallies.rail_overtaken += request->order < latest_order &&
	                              latest_sender == qp->object.process &&
	                              latest_port != qp->path.port;
	latest_order = request->order;
	latest_sender = qp->object.process;
	latest_port = qp->path.port;
}

/* The last look at the source, after which an observer may damage our copy of it. */
static void leave_source(struct sim_qp *qp, struct sim_request *request)
{
	sim_check_source(qp, request);
	sim_observe(sim_fabric.on_delivery, qp, request, request->data);
}

/* Accepts some or all of the packets that are left of a write. False if the connection failed. */
static bool accept(struct sim_qp *qp, struct sim_qp *peer, struct sim_request *request)
{
	uint32_t length = request->length - request->accepted;
	uint8_t *to = sim_pointer(request->remote) + request->accepted;
	struct sim_mr *mr = admit(qp, peer, request, IBV_ACCESS_REMOTE_WRITE);

	if (!mr)
		return false;
	if (packets_in(qp, length) > 1 && sim_one_in(sim_fabric.weather.tear_odds))
		length = sim_between(1, packets_in(qp, length) - 1) * (128U << qp->mtu);
	else
		leave_source(qp, request);
	if (sim_fabric.on_accept)
		sim_fabric.on_accept(peer->object.process, to, length);
	sim_place(peer, mr, to, request->data + request->accepted, length);
	request->accepted += length;
	peer->packets_accepted += packets_in(qp, length);
	return true;
}

static void apply_atomic(struct sim_request *request)
{
	uint64_t old, new;

	memcpy(&old, sim_pointer(request->remote), sizeof(old));
	if (request->opcode == IBV_WR_ATOMIC_FETCH_AND_ADD)
		new = old + request->compare_add;
	else
		new = old == request->compare_add ? request->swap : old;
	memcpy(sim_pointer(request->remote), &new, sizeof(new));
	memcpy(request->data, &old, sizeof(old));
}

static void use_receive(struct sim_qp *peer, const struct sim_request *request)
{
	bool is_write = request->opcode == IBV_WR_RDMA_WRITE_WITH_IMM;
	struct sim_cqe entry = {
		.wc = { .opcode = is_write ? IBV_WC_RECV_RDMA_WITH_IMM : IBV_WC_RECV,
		        .byte_len = request->length },
		.solicited = request->flags & IBV_SEND_SOLICITED,
	};

	if (request->opcode != IBV_WR_SEND) {
		entry.wc.wc_flags = IBV_WC_WITH_IMM;
		entry.wc.imm_data = request->immediate;
	}
	sim_fill_receive(peer, 0, request->data, is_write ? 0 : request->length, &entry);
}

/* Takes the request a step further. Returns false if the queue pair failed or has to wait. */
static bool execute(struct sim_qp *qp, struct sim_qp *peer, struct sim_request *request)
{
	bool is_write = request->opcode == IBV_WR_RDMA_WRITE ||
	                request->opcode == IBV_WR_RDMA_WRITE_WITH_IMM;
	bool needs_receive = request->opcode != IBV_WR_RDMA_WRITE && !sim_fetches(request->opcode);

	begin(qp, request);
	if (is_write && request->accepted < request->length) {
		if (!accept(qp, peer, request))
			return false;
		if (request->accepted < request->length)
			return true;
	}
	if (needs_receive || (!is_write && request->length))
		sim_place_all(peer);
	if (needs_receive && !sim_has_receive(peer)) {
		back_off(qp, peer);
		return false;
	}
	if (needs_receive) {
		if (!is_write || !request->length)
			leave_source(qp, request);
		use_receive(peer, request);
	} else if (!is_write && request->opcode != IBV_WR_RDMA_READ) {
		if (!admit(qp, peer, request, IBV_ACCESS_REMOTE_ATOMIC))
			return false;
		apply_atomic(request);
	}
	if (!is_write || !request->length)
		peer->packets_accepted += packets_in(qp, request->length);
	sim.tallies.read_overtaken += qp->first != request && qp->first->opcode == IBV_WR_RDMA_READ;
	sim_trace("qp %lu request #%lu is delivered", qp->verbs.qp_num, request->number);
	request->delivered = true;
	return true;
}

static bool fenced(const struct sim_qp *qp)
{
	if (qp->undelivered->flags & IBV_SEND_FENCE)
		for (const struct sim_request *request = qp->first; request != qp->undelivered;
		     request = request->next)
			if (sim_fetches(request->opcode))
				return true;
	return false;
}

/* Chance alone never uses up the retries: only a fault that the run asked for fails a connection.
 */
static bool lost(const struct sim_qp *qp)
{
	return qp->retries < qp->retry_limit && qp->timeout &&
	       sim_one_in(sim_fabric.weather.loss_odds);
}

static void acknowledge(struct sim_qp *qp, const struct sim_qp *peer)
{
	sim.tallies.acknowledged_before_placed += !sl_list_empty(&peer->unplaced);
	qp->acknowledged = qp->delivered;
	qp->retries = 0;
	sim_timer_set(&qp->answer, peer->path.port->latency + sim_jitter());
}

void sim_transmit(struct sim_timer *timer)
{
	struct sim_qp *qp = SL_OWNER(timer, struct sim_qp, transmit), *peer = responder(qp);

	if (qp->retries > qp->retry_limit) {
		sim_tally(retries_exceeded);
		sim_qp_fail(qp, IBV_WC_RETRY_EXC_ERR);
		return;
	}
	if (!peer || lost(qp)) {
		sim_tally(packet_lost);
		time_out(qp);
		return;
	}
	if (qp->acknowledged != qp->delivered && answers(peer, qp))
		acknowledge(qp, peer);
	if (qp->undelivered && !fenced(qp) && !execute(qp, peer, qp->undelivered))
		return;
	for (; qp->undelivered && qp->undelivered->delivered;
	     qp->undelivered = qp->undelivered->next) {
		qp->delivered++;
		qp->rnr_retries = 0;
	}
	if (qp->acknowledged != qp->delivered && answers(peer, qp) && !lost(qp))
		acknowledge(qp, peer);
	/* With no answers, what is queued still goes out once before the timeout. */
	if (qp->undelivered) {
		sim_timer_set(timer, SL_MAX(qp->undelivered->arrival, sim.now + 10) - sim.now +
		                             sim_jitter() / 4);
	} else if (qp->acknowledged != qp->delivered) {
		sim_tally(acknowledgement_lost);
		time_out(qp);
	}
}

/* Stores the answer to a read or an atomic. Returns false if it did not come. */
static bool fetch(struct sim_qp *qp, struct sim_request *request)
{
	const uint8_t *answer = request->data;

	if (request->opcode == IBV_WR_RDMA_READ && request->length) {
		struct sim_qp *peer = responder(qp);

		if (!peer || !answers(peer, qp)) {
			qp->acknowledged = request->number - 1;
			time_out(qp);
			return false;
		}
		if (!admit(qp, peer, request, IBV_ACCESS_REMOTE_READ))
			return false;
		memcpy(request->data, sim_pointer(request->remote), request->length);
		sim_observe(sim_fabric.on_delivery, qp, request, request->data);
	}
	for (unsigned i = 0; i < request->piece_count; answer += request->pieces[i++].length)
		memcpy(request->pieces[i].start, answer, request->pieces[i].length);
	return true;
}

/* Returns false if the queue pair failed meanwhile. */
static bool complete_acknowledged(struct sim_qp *qp, bool promptly)
{
	while (qp->first && (int32_t)(qp->acknowledged - qp->first->number) >= 0) {
		if (sim_fetches(qp->first->opcode) && !fetch(qp, qp->first))
			break;
		sim_complete_request(qp, IBV_WC_SUCCESS);
		if (!promptly && qp->first && sim_one_in(sim_fabric.weather.late_odds)) {
			sim_timer_set(&qp->answer, sim_jitter());
			break;
		}
	}
	return qp->verbs.state != IBV_QPS_ERR;
}

void sim_answer(struct sim_timer *timer)
{
	complete_acknowledged(SL_OWNER(timer, struct sim_qp, answer), false);
}

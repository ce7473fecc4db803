/* The send queue: what may be posted to it, and how a request ends. */
#include <stdlib.h>
#include <string.h>

#include "fabric/objects.h"

void sim_observe(void (*hook)(const struct sim_transfer *), const struct sim_qp *qp,
                 struct sim_request *request, uint8_t *data)
{
	const struct sim_qp *peer = hook ? sim_find_qp(qp->peer_number) : NULL;

	if (hook)
		hook(&(struct sim_transfer){ .from = qp->object.process,
		                             .to = peer ? peer->object.process : NULL,
		                             .qp_number = qp->verbs.qp_num,
		                             .opcode = request->opcode,
		                             .immediate = request->immediate,
		                             .length = request->length,
		                             .remote = request->remote,
		                             .data = data });
}

static uint32_t check_request(const struct sim_qp *qp, const struct ibv_send_wr *wr)
{
	const struct sim_profile *profile = sim_profile_of(qp->verbs.context);
	unsigned rank = sim.process->number;
	uint64_t length = 0;

	sim_require(qp->verbs.state == IBV_QPS_RTS || qp->verbs.state == IBV_QPS_ERR,
	            "rank %u posts to a queue pair in state %d", rank, qp->verbs.state);
	sim_require(qp->posted - qp->reaped < qp->cap.max_send_wr,
	            "rank %u overran a send queue of %u", rank, qp->cap.max_send_wr);
	sim_require(wr->opcode <= IBV_WR_ATOMIC_FETCH_AND_ADD &&
	                    (uint32_t)wr->num_sge <= qp->cap.max_send_sge,
	            "rank %u posts opcode %d with %d entries", rank, wr->opcode, wr->num_sge);
	/* Each operation's flag is the bit of its opcode. */
	sim_require(!qp->operations || qp->operations >> wr->opcode & 1,
	            "rank %u posts opcode %d, which it did not declare", rank, wr->opcode);
	for (int i = 0; i < wr->num_sge; i++)
		length += wr->sg_list[i].length;
	sim_require(length <= profile->max_message, "rank %u posts %ju bytes, above max_msg_sz",
	            rank, (uintmax_t)length);
	sim_require(!(wr->send_flags & IBV_SEND_INLINE) ||
	                    (length <= qp->cap.max_inline_data && !sim_fetches(wr->opcode)),
	            "rank %u posts %ju bytes inline that cannot be", rank, (uintmax_t)length);
	if (!sim_fetches(wr->opcode))
		return length;
	sim_require(qp->reads < qp->max_reads, "rank %u has more than %u reads in flight", rank,
	            qp->max_reads);
	sim_require(wr->opcode == IBV_WR_RDMA_READ ||
	                    (profile->atomics != IBV_ATOMIC_NONE && length == 8 &&
	                     wr->wr.atomic.remote_addr % 8 == 0),
	            "rank %u posts an atomic that is misaligned, not 8 bytes or not supported",
	            rank);
	return length;
}

static struct sim_request *new_request(struct sim_qp *qp, const struct ibv_send_wr *wr)
{
	static uint64_t order;
	uint32_t length = check_request(qp, wr), offset = 0;
	struct sim_request *request = malloc(sizeof(*request) + length);
	bool fetches = sim_fetches(wr->opcode), atomic = fetches && wr->opcode != IBV_WR_RDMA_READ;

	sim_require(request, "the simulator is out of memory");
	*request = (struct sim_request){
		.id = wr->wr_id,
		.order = ++order,
		.number = ++qp->posted,
		.opcode = wr->opcode,
		.flags = wr->send_flags,
		.immediate = wr->imm_data,
		.length = length,
		.remote = wr->wr.rdma.remote_addr,
		.rkey = atomic ? wr->wr.atomic.rkey : wr->wr.rdma.rkey,
		.compare_add = wr->wr.atomic.compare_add,
		.swap = wr->wr.atomic.swap,
	};
	/* A queue pair in error looks at no key and reads no byte. */
	for (int i = 0; i < wr->num_sge && qp->verbs.state != IBV_QPS_ERR;
	     offset += wr->sg_list[i++].length) {
		const struct ibv_sge *sge = &wr->sg_list[i];

		sim_require(!(wr->send_flags & IBV_SEND_INLINE) || !sim_is_gpu_address(sge->addr),
		            "a GPU's memory is posted inline");
		if (!(wr->send_flags & IBV_SEND_INLINE))
			request->pieces[request->piece_count++] = sim_piece_hold(
				qp->verbs.pd, sge, fetches ? IBV_ACCESS_LOCAL_WRITE : 0);
		if (!fetches && sge->length)
			memcpy(request->data + offset, sim_pointer(sge->addr), sge->length);
	}
	qp->reads += fetches;
	sim.tallies.send_queue_full += qp->posted - qp->reaped == qp->cap.max_send_wr;
	*(qp->first ? &qp->last->next : &qp->first) = request;
	qp->last = request;
	return request;
}

static void start_transfer(struct sim_qp *qp, struct sim_request *request)
{
	static const char *const formats[] = {
		[IBV_WR_RDMA_WRITE] = "rank %lu qp %lu posts #%lu: write of %lu",
		[IBV_WR_RDMA_WRITE_WITH_IMM] =
			"rank %lu qp %lu posts #%lu: write with immediate of %lu",
		[IBV_WR_SEND] = "rank %lu qp %lu posts #%lu: send of %lu",
		[IBV_WR_SEND_WITH_IMM] = "rank %lu qp %lu posts #%lu: send with immediate of %lu",
		[IBV_WR_RDMA_READ] = "rank %lu qp %lu posts #%lu: read of %lu",
		[IBV_WR_ATOMIC_CMP_AND_SWP] = "rank %lu qp %lu posts #%lu: compare and swap of %lu",
		[IBV_WR_ATOMIC_FETCH_AND_ADD] = "rank %lu qp %lu posts #%lu: fetch and add of %lu",
	};
	uint64_t delay = qp->path.port->latency + request->length / 16 + sim_jitter();

	sim_trace(formats[request->opcode], sim.process->number, qp->verbs.qp_num, request->number,
	          request->length);
	sim_observe(sim_fabric.on_post, qp, request,
	            sim_fetches(request->opcode) ? NULL : request->data);
	request->arrival = sim.now + delay;
	if (qp->undelivered)
		return;
	qp->undelivered = request;
	if (!qp->retries)
		sim_timer_set(&qp->transmit, delay);
}

int sim_post_send(struct ibv_qp *verbs, struct ibv_send_wr *list, struct ibv_send_wr **bad)
{
	struct sim_qp *qp = SIM(qp, verbs);

	(void)bad;
	sim_overlap();
	for (const struct ibv_send_wr *wr = list; wr; wr = wr->next) {
		struct sim_request *request = new_request(qp, wr);

		if (verbs->state == IBV_QPS_ERR) {
			sim_complete_request(qp, IBV_WC_WR_FLUSH_ERR);
		} else if (verbs->qp_type == IBV_QPT_UD) {
			sim_send_datagram(qp, wr, request);
			sim_complete_request(qp, IBV_WC_SUCCESS);
		} else {
			start_transfer(qp, request);
		}
	}
	return 0;
}

void sim_check_source(const struct sim_qp *qp, const struct sim_request *request)
{
	const uint8_t *posted = request->data;

	for (unsigned i = 0; i < request->piece_count; posted += request->pieces[i++].length)
		sim_require(
			!memcmp(posted, request->pieces[i].start, request->pieces[i].length),
			"rank %u changed the buffer of request #%u on qp %u while it was in flight",
			qp->object.process->number, request->number, qp->verbs.qp_num);
}

static void drop_first(struct sim_qp *qp)
{
	struct sim_request *request = qp->first;

	qp->first = request->next;
	qp->reads -= sim_fetches(request->opcode);
	for (unsigned i = 0; i < request->piece_count; i++)
		sim_piece_release(&request->pieces[i]);
	free(request);
}

void sim_complete_request(struct sim_qp *qp, enum ibv_wc_status status)
{
	static const enum ibv_wc_opcode opcodes[] = {
		[IBV_WR_RDMA_WRITE] = IBV_WC_RDMA_WRITE,
		[IBV_WR_RDMA_WRITE_WITH_IMM] = IBV_WC_RDMA_WRITE,
		[IBV_WR_SEND] = IBV_WC_SEND,
		[IBV_WR_SEND_WITH_IMM] = IBV_WC_SEND,
		[IBV_WR_RDMA_READ] = IBV_WC_RDMA_READ,
		[IBV_WR_ATOMIC_CMP_AND_SWP] = IBV_WC_COMP_SWAP,
		[IBV_WR_ATOMIC_FETCH_AND_ADD] = IBV_WC_FETCH_ADD,
	};
	const struct sim_request *request = qp->first;
	struct sim_cqe entry = {
		.wc = { .wr_id = request->id,
		        .status = status,
		        .opcode = opcodes[request->opcode],
		        .byte_len = request->length,
		        .qp_num = qp->verbs.qp_num },
		.covers = request->number,
		.is_send = true,
	};

	if (status || qp->signal_all || request->flags & IBV_SEND_SIGNALED)
		sim_cq_push(qp->verbs.send_cq, &entry);
	drop_first(qp);
}

void sim_discard_requests(struct sim_qp *qp)
{
	while (qp->first)
		drop_first(qp);
	qp->undelivered = NULL;
	qp->reaped = qp->acknowledged = qp->delivered = qp->posted;
}

/* Completion queues and their channels. */
#include <errno.h>
#include <stdlib.h>

#include "fabric/objects.h"
#include "world/descriptor.h"

static void dismantle_channel(struct sim_object *object)
{
	struct ibv_comp_channel *channel = &((struct sim_channel *)object)->verbs;

	sim_descriptor_close(channel->fd);
	SIM(context, channel->context)->object.users--;
}

struct ibv_comp_channel *sim_create_channel(struct ibv_context *context)
{
	static const struct sim_kind kind = { "completion channel", dismantle_channel };
	struct sim_channel *channel = sim_object_new(&kind, sizeof(*channel), context);

	if (!channel)
		return NULL;
	channel->verbs.context = context;
	channel->verbs.fd = sim_descriptor_open(sim.process);
	sl_list_init(&channel->fired);
	SIM(context, context)->object.users++;
	return &channel->verbs;
}

int sim_destroy_channel(struct ibv_comp_channel *channel)
{
	return sim_object_destroy(&SIM(channel, channel)->object);
}

static void leave_channel(struct sim_cq *cq)
{
	sl_list_remove(&cq->in_channel);
	if (sl_list_empty(&SIM(channel, cq->verbs.channel)->fired))
		sim_descriptor_lower(cq->verbs.channel->fd);
}

static void dismantle_cq(struct sim_object *object)
{
	struct sim_cq *cq = (struct sim_cq *)object;

	if (cq->verbs.channel) {
		leave_channel(cq);
		SIM(channel, cq->verbs.channel)->object.users--;
	}
	SIM(context, cq->verbs.context)->object.users--;
	sim_timer_cancel(&cq->reveal);
	free(cq->entries);
}

static struct sim_cqe *entry_at(const struct sim_cq *cq, uint32_t position)
{
	return &cq->entries[(cq->first + position) & (cq->capacity - 1)];
}

void sim_cq_reveal(struct ibv_cq *verbs)
{
	struct sim_cq *cq = SIM(cq, verbs);

	sim_timer_cancel(&cq->reveal);
	for (; cq->visible < cq->count; cq->visible++) {
		const struct sim_cqe *entry = entry_at(cq, cq->visible);

		sim_stir(cq->object.process);
		if (cq->armed == SIM_UNARMED ||
		    (cq->armed == SIM_ARMED_SOLICITED && !entry->solicited && !entry->wc.status))
			continue;
		cq->armed = SIM_UNARMED;
		cq->unread++;
		sl_list_append_once(&SIM(channel, verbs->channel)->fired, &cq->in_channel);
		sim_descriptor_raise(verbs->channel->fd);
	}
}

static void reveal_late(struct sim_timer *timer)
{
	sim_cq_reveal(&SL_OWNER(timer, struct sim_cq, reveal)->verbs);
}

struct ibv_cq *sim_create_cq(struct ibv_context *context, int entries, void *cq_context,
                             struct ibv_comp_channel *channel, int vector)
{
	static const struct sim_kind kind = { "completion queue", dismantle_cq };
	struct sim_cq *cq;

	sim_require(entries > 0 && (uint32_t)entries <= sim_profile_of(context)->max_cqe &&
	                    vector >= 0 && vector < SIM_VECTORS &&
	                    (!channel || channel->context == context),
	            "a completion queue of %d entries, its vector or its channel is invalid",
	            entries);
	cq = sim_object_at_cost(&kind, sizeof(*cq), context,
	                        (struct sim_cost){ 64 * (size_t)entries, 0 });
	if (!cq)
		return NULL;
	if (channel)
		SIM(context, context)->adapter->vectors_used |= 1U << vector;
	cq->verbs.context = context;
	cq->verbs.channel = channel;
	cq->verbs.cq_context = cq_context;
	cq->verbs.cqe = entries;
	cq->reveal = (struct sim_timer){ .fire = reveal_late, .hardware = true };
	sl_list_init(&cq->in_channel);
	SIM(context, context)->object.users++;
	if (channel)
		SIM(channel, channel)->object.users++;
	return &cq->verbs;
}

int sim_destroy_cq(struct ibv_cq *cq)
{
	return sim_object_destroy(&SIM(cq, cq)->object);
}

static void grow(struct sim_cq *cq)
{
	uint32_t capacity = cq->capacity ? 2 * cq->capacity : 8;
	struct sim_cqe *entries = sim_zalloc(capacity * sizeof(*entries));

	for (uint32_t i = 0; i < cq->count; i++)
		entries[i] = *entry_at(cq, i);
	free(cq->entries);
	cq->entries = entries;
	cq->capacity = capacity;
	cq->first = 0;
}

void sim_cq_push(struct ibv_cq *verbs, const struct sim_cqe *entry)
{
	struct sim_cq *cq = SIM(cq, verbs);
	struct sim_cqe *stored;

	sim_require(cq->count < (uint32_t)verbs->cqe,
	            "rank %u overran a completion queue of %d entries", cq->object.process->number,
	            verbs->cqe);
	if (cq->count == cq->capacity)
		grow(cq);
	stored = entry_at(cq, cq->count++);
	*stored = *entry;
	sim.tallies.completion_queue_full += cq->count == (uint32_t)verbs->cqe;
	if (entry->wc.status) {
		/* Only four fields of a failed completion mean anything. */
		stored->wc.opcode =
			(enum ibv_wc_opcode)sim_pick(IBV_WC_SEND, IBV_WC_RDMA_READ, IBV_WC_RECV);
		stored->wc.byte_len = sim_random();
		stored->wc.wc_flags = sim_random();
	}
	if (cq->reveal.slot)
		return;
	if (sim_one_in(sim_fabric.weather.late_odds)) {
		sim_tally(completion_late);
		sim_timer_set(&cq->reveal, sim_spread(200 * SL_MICROSECOND));
	} else {
		sim_cq_reveal(verbs);
	}
}

void sim_cq_purge(struct ibv_cq *verbs, uint32_t qp_number)
{
	struct sim_cq *cq = SIM(cq, verbs);
	uint32_t kept = 0, visible = 0;

	for (uint32_t i = 0; i < cq->count; i++) {
		if (entry_at(cq, i)->wc.qp_num == qp_number)
			continue;
		visible += i < cq->visible;
		*entry_at(cq, kept++) = *entry_at(cq, i);
	}
	cq->count = kept;
	cq->visible = visible;
}

int sim_poll_cq(struct ibv_cq *verbs, int capacity, struct ibv_wc *completions)
{
	struct sim_cq *cq = SIM(cq, verbs);
	int count = 0;

	sim_overlap();
	for (; count < capacity && cq->visible; count++) {
		const struct sim_cqe *entry = entry_at(cq, 0);
		struct sim_qp *qp = entry->is_send ? sim_find_qp(entry->wc.qp_num) : NULL;

		/* Only now do the request and the unsignalled ones before it give up their slots.
		 */
		if (qp && (int32_t)(entry->covers - qp->reaped) > 0)
			qp->reaped = entry->covers;
		completions[count] = entry->wc;
		cq->first++;
		cq->count--;
		cq->visible--;
	}
	if (count)
		sim_stir(cq->object.process);
	return count;
}

static int next_poll(struct ibv_cq_ex *extended)
{
	struct sim_cq *cq = SIM(cq, ibv_cq_ex_to_cq(extended));

	if (!sim_poll_cq(&cq->verbs, 1, &cq->current))
		return ENOENT;
	extended->wr_id = cq->current.wr_id;
	extended->status = cq->current.status;
	return 0;
}

static int start_poll(struct ibv_cq_ex *extended, SL_UNUSED struct ibv_poll_cq_attr *attr)
{
	struct sim_cq *cq = SIM(cq, ibv_cq_ex_to_cq(extended));

	sim_require(!cq->polling, "a poll starts before the last has ended");
	cq->polling = !next_poll(extended);
	return cq->polling ? 0 : ENOENT;
}

static void end_poll(struct ibv_cq_ex *extended)
{
	struct sim_cq *cq = SIM(cq, ibv_cq_ex_to_cq(extended));

	sim_require(cq->polling, "a poll ends that found nothing");
	cq->polling = false;
}

#define READER(type, field)                                               \
	static type read_##field(struct ibv_cq_ex *extended)              \
	{                                                                 \
		return SIM(cq, ibv_cq_ex_to_cq(extended))->current.field; \
	}
READER(enum ibv_wc_opcode, opcode)
READER(uint32_t, byte_len)
READER(uint32_t, qp_num)
READER(__be32, imm_data)

struct ibv_cq_ex *sim_create_cq_ex(struct ibv_context *context, struct ibv_cq_init_attr_ex *attr)
{
	struct ibv_cq_ex *cq;

	errno = EOPNOTSUPP;
	if (!sim_profile_of(context)->thread_domains)
		return NULL;
	cq = (struct ibv_cq_ex *)sim_create_cq(context, (int)attr->cqe, attr->cq_context,
	                                       attr->channel, (int)attr->comp_vector);
	if (!cq)
		return NULL;
	cq->start_poll = start_poll;
	cq->next_poll = next_poll;
	cq->end_poll = end_poll;
	cq->read_opcode = read_opcode;
	cq->read_byte_len = attr->wc_flags & IBV_WC_EX_WITH_BYTE_LEN ? read_byte_len : NULL;
	cq->read_qp_num = attr->wc_flags & IBV_WC_EX_WITH_QP_NUM ? read_qp_num : NULL;
	cq->read_imm_data = attr->wc_flags & IBV_WC_EX_WITH_IMM ? read_imm_data : NULL;
	return cq;
}

int sim_notify_cq(struct ibv_cq *verbs, int solicited_only)
{
	struct sim_cq *cq = SIM(cq, verbs);

	sim_require(verbs->channel, "a completion queue without a channel is armed");
	sim_overlap();
	if (cq->armed != SIM_ARMED)
		cq->armed = solicited_only ? SIM_ARMED_SOLICITED : SIM_ARMED;
	return 0;
}

int sim_get_cq_event(struct ibv_comp_channel *verbs, struct ibv_cq **fired, void **cq_context)
{
	struct sim_channel *channel = SIM(channel, verbs);
	struct sim_cq *cq;

	sim_overlap();
	if (sl_list_empty(&channel->fired)) {
		sim_require(!sim_descriptor_blocks(verbs->fd), "ibv_get_cq_event would block");
		errno = EAGAIN;
		return -1;
	}
	cq = SL_OWNER(channel->fired.next, struct sim_cq, in_channel);
	if (!--cq->unread)
		leave_channel(cq);
	cq->object.unacknowledged++;
	*fired = &cq->verbs;
	*cq_context = cq->verbs.cq_context;
	return 0;
}

void sim_ack_cq_events(struct ibv_cq *cq, unsigned count)
{
	sim_require(count <= SIM(cq, cq)->object.unacknowledged,
	            "more events are acknowledged than were read");
	SIM(cq, cq)->object.unacknowledged -= count;
}

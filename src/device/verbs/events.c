/* events.c: reads the adapters' asynchronous events, and turns them into those of rails. */
#include <stdio.h>
#include <string.h>

#include "device/verbs/rail.h"

/* A port that is down is also looked at this often, in case reading its status failed. */
#define REFRESH_INTERVAL SL_SECOND
#define EVENTS_PER_CALL 256
#define QUEUE_FAILED "a queue of the adapter failed; see the kernel's log"

int sl_verbs_event_fd(struct sl_domain *domain, unsigned index)
{
	const struct ibv_context *context = sl_verbs(domain)->adapters[index].context;

	return context ? context->async_fd : -1;
}

/* The UD queue pair has no lane. It learns of its failure from its flushed receives. */
void sl_lane_fail(struct sl_verbs_lane *lane, const char *cause)
{
	if (!lane || lane->failure)
		return;
	lane->failure = cause;
	sl_verbs_rail(lane->base.rail)->lane_failed = true;
}

/* Returns whether the adapter's ports may have changed. */
static bool handle(struct sl_adapter *adapter, const struct ibv_async_event *event)
{
	switch (event->event_type) {
	case IBV_EVENT_DEVICE_FATAL:
		adapter->dead = true;
		return true;
	case IBV_EVENT_PORT_ACTIVE:
	case IBV_EVENT_PORT_ERR:
	case IBV_EVENT_GID_CHANGE:
	case IBV_EVENT_LID_CHANGE:
	case IBV_EVENT_PKEY_CHANGE:
	case IBV_EVENT_SM_CHANGE:
	case IBV_EVENT_CLIENT_REREGISTER:
		return true;
	case IBV_EVENT_QP_FATAL:
		sl_lane_fail(event->element.qp->qp_context, QUEUE_FAILED);
		break;
	case IBV_EVENT_QP_REQ_ERR:
		sl_lane_fail(event->element.qp->qp_context,
		             sl_wc_status_text(IBV_WC_REM_INV_REQ_ERR));
		break;
	case IBV_EVENT_QP_ACCESS_ERR:
		sl_lane_fail(event->element.qp->qp_context,
		             "the peer used an address or a key that is not registered here");
		break;
	case IBV_EVENT_QP_LAST_WQE_REACHED:
		if (event->element.qp->qp_context)
			((struct sl_verbs_lane *)event->element.qp->qp_context)->last_wqe_reached =
				true;
		break;
	case IBV_EVENT_CQ_ERR:
		((struct sl_cq *)event->element.cq->cq_context)->rail->failed = true;
		break;
	case IBV_EVENT_SRQ_LIMIT_REACHED:
		((struct sl_verbs_rail *)event->element.srq->srq_context)->srq_low = true;
		break;
	case IBV_EVENT_SRQ_ERR:
		((struct sl_verbs_rail *)event->element.srq->srq_context)->failed = true;
		break;
	default:
		break;
	}
	return false;
}

static bool read_adapter(struct sl_verbs *verbs, struct sl_adapter *adapter)
{
	struct ibv_async_event event;
	unsigned count = 0;
	bool changed = false;

	while (count < EVENTS_PER_CALL && !verbs->calls.get_async_event(adapter->context, &event)) {
		count++;
		changed |= handle(adapter, &event);
		verbs->calls.ack_async_event(&event);
	}
	/* The kernel has taken the device away. */
	if (count < EVENTS_PER_CALL && errno == EIO && !adapter->dead)
		adapter->dead = changed = true;
	for (unsigned i = 0; i < verbs->port_total && changed; i++)
		if (verbs->ports[i].adapter == adapter)
			sl_port_refresh(verbs, &verbs->ports[i]);
	return count || changed;
}

bool sl_verbs_read_events(struct sl_domain *domain)
{
	struct sl_verbs *verbs = sl_verbs(domain);
	bool any = false;

	pthread_mutex_lock(&verbs->status_lock);
	for (unsigned i = 0; i < verbs->adapter_count; i++)
		if (verbs->adapters[i].context)
			any |= read_adapter(verbs, &verbs->adapters[i]);
	pthread_mutex_unlock(&verbs->status_lock);
	return sl_adopt_ports(verbs) || any;
}

void sl_rail_set_status(struct sl_verbs_rail *rail, const struct sl_port_status *status)
{
	struct sl_rail *base = &rail->base;
	char gid[SL_GID_TEXT_SIZE];

	rail->status = *status;
	base->up = !status->fault;
	base->max_transfer = status->max_transfer;
	base->lanes_per_peer = SL_MAX(status->lanes, 1);
	memcpy(base->address.gid, status->address.gid, sizeof(base->address.gid));
	base->address.lid = status->address.lid;
	base->address.kind = status->address.kind;
	sl_port_gid_text(&base->address, gid);
	snprintf(base->label, sizeof(base->label), "%s port %u GID %s", rail->adapter->name,
	         rail->port->number, gid);
}

static struct sl_port_status current_status(struct sl_verbs_rail *rail)
{
	pthread_mutex_lock(&rail->verbs->status_lock);
	if (rail->port->status.fault && sl_now(rail->env) >= rail->next_refresh) {
		sl_port_refresh(rail->verbs, rail->port);
		rail->next_refresh = sl_now(rail->env) + REFRESH_INTERVAL;
	}

	struct sl_port_status status = rail->port->status;

	pthread_mutex_unlock(&rail->verbs->status_lock);
	if (!status.fault && rail->failed)
		status.fault = QUEUE_FAILED;
	return status;
}

/* Queue pairs and address handles name table entries, so a GID that only moved counts too. */
static bool has_moved(const struct sl_port_status *old, const struct sl_port_status *now)
{
	return memcmp(&old->address, &now->address, sizeof(now->address)) != 0 ||
	       old->gid_index != now->gid_index || old->pkey_index != now->pkey_index;
}

static bool next_port_event(struct sl_verbs_rail *rail, struct sl_rail_event *event)
{
	struct sl_port_status status = current_status(rail);
	bool was_up = rail->base.up, moved = has_moved(&rail->status, &status);

	if (status.fault) {
		rail->base.up = false;
		*event = (struct sl_rail_event){ .kind = SL_RAIL_DOWN, .cause = status.fault };
		return was_up;
	}
	rail->status.mtu = status.mtu;
	rail->base.max_datagram = SL_MIN(rail->base.max_datagram, 128U << status.mtu);
	if (was_up && !moved)
		return false;
	sl_rail_set_status(rail, &status);
	sl_datagrams_recover(rail, moved);
	*event = (struct sl_rail_event){
		.kind = was_up ? SL_RAIL_CHANGED : SL_RAIL_UP,
		.cause = was_up ? "the port's address changed" : "the port is active again",
		.moved = moved,
	};
	return true;
}

static bool next_lane_event(struct sl_verbs_rail *rail, struct sl_rail_event *event)
{
	if (!atomic_exchange(&rail->lane_failed, false))
		return false;
	for (uint32_t i = 0; i < SL_LANE_BUCKETS; i++) {
		for (struct sl_verbs_lane *lane = rail->buckets[i]; lane;
		     lane = lane->same_bucket) {
			if (!lane->failure || lane->state != SL_LANE_WORKING)
				continue;
			lane->state = SL_LANE_BROKEN;
			*event = (struct sl_rail_event){ .kind = SL_LANE_FAILED,
				                         .lane = &lane->base,
				                         .cause = lane->failure };
			rail->lane_failed = true;
			return true;
		}
	}
	return false;
}

bool sl_rail_next_event(struct sl_rail *base, struct sl_rail_event *event)
{
	struct sl_verbs_rail *rail = sl_verbs_rail(base);

	if (next_port_event(rail, event) || next_lane_event(rail, event))
		return true;
	if (base->up) {
		sl_datagrams_recover(rail, false);
		if (atomic_exchange(&rail->srq_low, false))
			sl_receiver_deepen(rail);
		if (rail->receiver.spent_count >= rail->receiver.refill_at)
			sl_receiver_refill(rail);
	}
	return false;
}

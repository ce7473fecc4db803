/* standby.c: a port that was down when the context opened joins the rails once it is up. */
#include "device/verbs/verbs.h"

static bool is_fit(const struct sl_verbs *verbs, const struct sl_port *port)
{
	return !port->status.fault && !sl_port_is_slow(port->status.speed, verbs->speed);
}

/* Its keys are in place before any endpoint sees the port. */
static bool adopt(struct sl_verbs *verbs, struct sl_port *awaited)
{
	struct sl_port *place = &verbs->ports[verbs->base.port_count], port = *awaited;
	int status;

	*awaited = *place;
	*place = port;
	port.adapter->standby = false;
	verbs->adopting = true;
	status = sl_memory_pin_all(verbs);
	verbs->adopting = false;
	if (status) {
		*place = verbs->ports[--verbs->port_total];
		sl_adapter_stand_by(verbs, port.adapter);
		return false;
	}
	verbs->base.port_count++;
	sl_info(verbs->env, "%s port %u has come up, and is rail %u", port.adapter->name,
	        port.number, verbs->base.port_count - 1);
	return true;
}

/* Only the thread that reads events changes the awaited ports. */
bool sl_adopt_ports(struct sl_verbs *verbs)
{
	bool any = false;

	for (unsigned i = verbs->base.port_count; i < verbs->port_total; i++) {
		if (!is_fit(verbs, &verbs->ports[i]))
			continue;
		sl_verbs_lock_all(verbs);
		any |= adopt(verbs, &verbs->ports[i]);
		sl_verbs_unlock_all(verbs);
	}
	return any;
}

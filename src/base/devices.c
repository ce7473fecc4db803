/* devices.c: reads and writes the value of SLUICE_DEVICES. */
#include <arpa/inet.h>
#include <string.h>

#include "base/knob.h"

#define LAST_PORT 255

/* NAME or NAME:PORT. */
static bool parse_adapter(struct sl_text text, struct sl_device_list *list)
{
	struct sl_text name = sl_text_take(&text, ':');
	struct sl_device_name *adapter = &list->names[list->count];
	uint64_t port = 0;

	if (list->count == SL_COUNT(list->names) || !name.length || sl_text_is(name, "auto") ||
	    sl_text_is(name, "shm") || sl_text_is(name, "verbs") ||
	    !sl_text_copy(name, adapter->name, sizeof(adapter->name)) ||
	    strpbrk(adapter->name, SL_SPACES "^!/\"'"))
		return false;
	if (text.start && (!sl_parse_number(sl_text_take(&text, ':'), &port) || text.start ||
	                   !port || port > LAST_PORT))
		return false;
	adapter->port = (unsigned)port;
	list->count++;
	return true;
}

/* ADDRESS/BITS, or one address. */
static bool parse_subnet(struct sl_text text, struct sl_network *network)
{
	char address[sizeof(network->name)];
	uint64_t bits;
	bool v4;

	if (!sl_text_copy(sl_text_take(&text, '/'), address, sizeof(address)))
		return false;
	network->subnet[10] = network->subnet[11] = 0xff;
	v4 = inet_pton(AF_INET, address, network->subnet + 12) == 1;
	bits = v4 ? 32 : 128;
	if ((!v4 && inet_pton(AF_INET6, address, network->subnet) != 1) ||
	    (text.start && !sl_parse_number(text, &bits)) || bits > (v4 ? 32 : 128) ||
	    (!v4 && !bits))
		return false;
	network->bits = (uint8_t)(bits + (v4 ? 96 : 0));
	return true;
}

/* INTERFACE or SUBNET. */
static bool parse_network(struct sl_text text, struct sl_device_list *list)
{
	struct sl_network *network = &list->networks[list->network_count];

	text = sl_text_trim(text.start, sl_text_end(text));
	if (list->network_count == SL_COUNT(list->networks) || !text.length ||
	    !sl_text_copy(text, network->name, sizeof(network->name)) ||
	    (!parse_subnet(text, network) && strpbrk(network->name, SL_SPACES "^/")))
		return false;
	list->network_count++;
	return true;
}

/* The kinds of device that some items name, and those that they name as a whole. */
struct kinds {
	bool shm, verbs, tcp, all_verbs, all_tcp;
};

static bool parse_item(struct sl_text item, struct sl_device_list *list, struct kinds *kinds)
{
	struct sl_text rest = item;

	if (sl_text_is(sl_text_take(&rest, ':'), "tcp")) {
		kinds->tcp = true;
		kinds->all_tcp |= !rest.start;
		return !rest.start || parse_network(rest, list);
	}
	if (sl_text_is(item, "shm"))
		return kinds->shm = true;
	kinds->verbs = true;
	kinds->all_verbs |= sl_text_is(item, "verbs");
	return sl_text_is(item, "verbs") || parse_adapter(item, list);
}

/* As in UCX's and Open MPI's lists, a caret holds for all the items after it. */
bool sl_devices_parse(struct sl_text text, struct sl_device_choice *choice)
{
	struct kinds in = { 0 }, out = { 0 };
	bool excluding = false, automatic = false;

	memset(choice, 0, sizeof(*choice));
	while (text.start) {
		struct sl_text item = sl_text_take(&text, ',');

		if (sl_text_starts(item, "^")) {
			excluding = true;
			item = sl_text_trim(item.start + 1, sl_text_end(item));
			if (!item.length)
				return false;
		}
		if (!excluding && sl_text_is(item, "auto"))
			automatic = true;
		else if (item.length &&
		         !parse_item(item, excluding ? &choice->excluded : &choice->named,
		                     excluding ? &out : &in))
			return false;
	}
	choice->automatic = !in.shm && !in.verbs && !in.tcp;
	if (choice->automatic ? !automatic && !excluding : automatic)
		return false;
	choice->shm = (choice->automatic || in.shm) && !out.shm;
	choice->verbs = (choice->automatic || in.verbs) && !out.all_verbs;
	choice->tcp = (choice->automatic || in.tcp) && !out.all_tcp;
	for (unsigned i = 0; i < choice->named.count; i++)
		choice->exact |= !strpbrk(choice->named.names[i].name, "*?[");
	return choice->shm || choice->verbs || choice->tcp;
}

static void append_item(char *out, bool wanted, const char *lead, const char *kind,
                        const char *name)
{
	if (wanted)
		sl_knob_append(out, "%s%s%s%s", out[0] ? "," : "", lead, kind, name);
}

static void append_adapters(char *out, const char *lead, const struct sl_device_list *list)
{
	for (unsigned i = 0; i < list->count; i++) {
		append_item(out, true, lead, "", list->names[i].name);
		if (list->names[i].port)
			sl_knob_append(out, ":%u", list->names[i].port);
	}
}

static void append_networks(char *out, const char *lead, const struct sl_device_list *list)
{
	for (unsigned i = 0; i < list->network_count; i++)
		append_item(out, true, lead, "tcp:", list->networks[i].name);
}

void sl_devices_describe(const struct sl_device_choice *choice, struct sl_knob_info *info)
{
	const struct sl_device_list *named = &choice->named;
	const bool listed = !choice->automatic;
	char *out = info->value;

	sl_knob_append(
		info->accepts,
		"auto, shm, verbs, tcp, or a list with up to %zu adapters and %zu interfaces or "
		"subnets, such as shm,mlx5_0:1,mlx5_1,tcp:eth0,tcp:10.1.0.0/16. Names take "
		"wildcards, and what follows a ^ is left out, as in ^mlx5_1",
		SL_COUNT(named->names), SL_COUNT(named->networks));
	append_item(out, listed && choice->shm, "", "shm", "");
	append_item(out, listed && choice->verbs && !named->count, "", "verbs", "");
	if (choice->verbs)
		append_adapters(out, "", named);
	append_item(out, listed && choice->tcp && !named->network_count, "", "tcp", "");
	if (choice->tcp)
		append_networks(out, "", named);
	append_item(out, !listed && !choice->shm, "^", "shm", "");
	append_item(out, !listed && !choice->verbs, "^", "verbs", "");
	append_item(out, !listed && !choice->tcp, "^", "tcp", "");
	append_adapters(out, "^", &choice->excluded);
	append_networks(out, "^", &choice->excluded);
	append_item(out, !out[0], "", "auto", "");
}

#include "device/tcp/survey.h"

#include <arpa/inet.h>
#include <errno.h>
#include <fnmatch.h>
#include <stdio.h>
#include <string.h>

const char *sl_ip_text(const struct sl_ip *ip, char text[INET6_ADDRSTRLEN])
{
	bool v4 = sl_ip_is_v4(ip);

	return inet_ntop(v4 ? AF_INET : AF_INET6, ip->bytes + (v4 ? 12 : 0), text,
	                 INET6_ADDRSTRLEN);
}

static unsigned common_bits(const uint8_t one[16], const uint8_t other[16])
{
	unsigned bits = 0;

	while (bits < 128 && !((one[bits / 8] ^ other[bits / 8]) & 0x80 >> bits % 8))
		bits++;
	return bits;
}

/* Such a bridge has the same address on every host, or one that only its own host reaches. */
static bool serves_containers(const char *name)
{
	static const char *const prefixes[] = { "docker", "br-",   "virbr",   "lxcbr", "lxdbr",
		                                "podman", "cni",   "flannel", "cali",  "tunl",
		                                "veth",   "vmnet", "vboxnet" };

	for (size_t i = 0; i < SL_COUNT(prefixes); i++)
		if (!strncmp(name, prefixes[i], strlen(prefixes[i])))
			return true;
	return false;
}

static bool is_in(const struct sl_tcp_interface *interface, const struct sl_network *network)
{
	return network->bits ? common_bits(interface->ip.bytes, network->subnet) >= network->bits
	                     : !fnmatch(network->name, interface->name, 0);
}

enum {
	LOOPBACK = 1,
	BRIDGE,
	ADAPTERS,
	PLAIN
};

/* Higher is better, and 0 is not to be used. Beside verbs, TCP is there for when the adapters fail,
 * so their interfaces come after the plain ones. */
static unsigned class_of(const struct sl_device_choice *choice,
                         const struct sl_tcp_interface *interface)
{
	for (unsigned i = 0; i < choice->excluded.count; i++)
		if (!fnmatch(choice->excluded.names[i].name, interface->name, 0))
			return 0;
	for (unsigned i = 0; i < choice->excluded.network_count; i++)
		if (is_in(interface, &choice->excluded.networks[i]))
			return 0;
	for (unsigned i = 0; i < choice->named.network_count; i++)
		if (is_in(interface, &choice->named.networks[i]))
			return choice->named.network_count - i;
	if (choice->named.network_count || (interface->loopback && choice->automatic))
		return 0;
	if (interface->loopback)
		return LOOPBACK;
	if (serves_containers(interface->name) && !interface->routes_out)
		return BRIDGE;
	return interface->rdma && choice->verbs ? ADAPTERS : PLAIN;
}

static uint64_t merit(const struct sl_device_choice *choice,
                      const struct sl_tcp_interface *interface)
{
	uint64_t class = class_of(choice, interface);

	return class ? class << 40 | (uint64_t)interface->speed << 1 | sl_ip_is_v4(&interface->ip)
	             : 0;
}

static void sort(const struct sl_device_choice *choice, struct sl_tcp_survey *survey)
{
	struct sl_tcp_interface *all = survey->interfaces;

	for (unsigned i = 1; i < survey->count; i++) {
		struct sl_tcp_interface moved = all[i];
		unsigned at = i;

		for (; at && merit(choice, &all[at - 1]) < merit(choice, &moved); at--)
			all[at] = all[at - 1];
		all[at] = moved;
	}
}

/* Unless they are named, bridges and loopback serve only a node that has nothing better. */
static void choose(const struct sl_device_choice *choice, struct sl_tcp_survey *survey)
{
	struct sl_tcp_interface *all = survey->interfaces;
	struct sl_listener room = { 0 };

	for (unsigned i = 0; i < survey->count && merit(choice, &all[i]); i++) {
		struct sl_tcp_interface next = all[i];
		bool repeated = false;

		if (!choice->named.network_count &&
		    class_of(choice, &next) < SL_MIN(class_of(choice, all), ADAPTERS))
			return;
		for (unsigned at = 0; at < survey->chosen; at++)
			repeated |= !memcmp(&all[at].ip, &next.ip, sizeof(next.ip));
		if (repeated || !sl_listener_add(&room, &next.ip))
			continue;
		all[i] = all[survey->chosen];
		all[survey->chosen++] = next;
	}
}

static int refuse(const struct sl_tcp_survey *survey, const char *wanted, char *why,
                  size_t why_size)
{
	snprintf(why, why_size,
	         "SLUICE_DEVICES names tcp:%s, which matches no interface that is up and has an "
	         "address; those are:",
	         wanted);
	for (unsigned i = 0; i < survey->count; i++) {
		unsigned first = 0;

		while (strcmp(survey->interfaces[first].name, survey->interfaces[i].name) != 0)
			first++;
		if (first == i)
			snprintf(why + strlen(why), why_size - strlen(why), " %s",
			         survey->interfaces[i].name);
	}
	return -ENODEV;
}

int sl_tcp_survey(const struct sl_env *env, struct sl_tcp_survey *survey, char *why,
                  size_t why_size)
{
	const struct sl_device_choice *choice = &env->config.devices;
	const struct sl_tcp_interface *all = survey->interfaces;
	int count;

	survey->count = survey->chosen = 0;
	snprintf(why, why_size, "SLUICE_DEVICES leaves it out; set it to auto");
	if (!choice->tcp)
		return -ENODEV;
	count = sl_tcp_calls(env)->interfaces(survey->interfaces, SL_TCP_INTERFACES);
	if (count < 0) {
		snprintf(why, why_size, "cannot list the network interfaces: %s", strerror(-count));
		return count == -ENOMEM || count == -EMFILE ? count : -ENODEV;
	}
	survey->count = (unsigned)count;
	sort(choice, survey);
	for (unsigned i = 0; i < choice->named.network_count; i++) {
		unsigned at = 0;

		while (at < survey->count && !is_in(&all[at], &choice->named.networks[i]))
			at++;
		if (at == survey->count)
			return refuse(survey, choice->named.networks[i].name, why, why_size);
	}
	choose(choice, survey);
	snprintf(why, why_size, "no network interface is up and has an address%s; see 'ip address'",
	         choice->excluded.count || choice->excluded.network_count
	                 ? ", but those that SLUICE_DEVICES excludes"
	                 : "");
	return survey->chosen ? 0 : -ENODEV;
}

/* An address that this node has too is the peer's only if the peer is here, and then all are. One
 * in a network that we have chosen goes before one that needs a router. */
int sl_tcp_closeness(const struct sl_tcp_survey *survey, const struct sl_ip *ip)
{
	unsigned near = sl_ip_is_v4(ip) ? 96 + 16 : 64;
	int closeness = 1;

	for (unsigned i = 0; i < survey->count; i++) {
		unsigned bits = common_bits(survey->interfaces[i].ip.bytes, ip->bytes);

		if (bits == 128)
			return 0;
		if (bits >= near && i < survey->chosen &&
		    !serves_containers(survey->interfaces[i].name))
			closeness = 2;
	}
	return closeness;
}

/* calls.h: the table through which TCP reaches the kernel.
 *
 * A simulator supplies its own. Calls that can fail return a negative errno, none blocks, and none
 * raises a signal.
 */
#ifndef SL_DEVICE_TCP_CALLS_H
#define SL_DEVICE_TCP_CALLS_H

#include <net/if.h>
#include <sys/types.h>

#include "base/env.h"
#include "wire/address.h"

/* One address of an interface that is up and has a carrier. */
struct sl_tcp_interface {
	char name[IF_NAMESIZE];
	struct sl_ip ip;
	uint32_t speed; /* in Mb/s; 0 if unknown */
	bool loopback;
	bool routes_out; /* the default route leaves by it */
	bool rdma;       /* it is an RDMA adapter's, and so fails with that */
};

struct sl_tcp_calls {
	/* Returns their number. Link-local addresses are left out. */
	int (*interfaces)(struct sl_tcp_interface *found, unsigned capacity);
	uint64_t (*descriptor_limit)(void);

	/* A connection fails once its other end's kernel has not answered, or not taken more, for
	 * `timeout`. Those that are accepted have their listener's. */

	/* A `port` of 0 is replaced by a free one. Without `listening`, it is only reserved. */
	int (*bind)(const struct sl_ip *ip, uint16_t *port, uint64_t timeout, bool listening);
	int (*listen)(int fd);
	int (*accept)(int listener);
	/* The socket has room once it is connected, and is readable if that fails. */
	int (*dial)(const struct sl_ip *ip, uint16_t port, uint64_t timeout);
	/* Each moves at least one byte, or fails: with -EAGAIN, or with -EPIPE at the stream's end.
	 */
	ssize_t (*send)(int fd, const struct iovec *pieces, unsigned count);
	ssize_t (*receive)(int fd, const struct iovec *pieces, unsigned count);
	/* Whether the poller, which has the socket already, also reports that it has room. */
	void (*await_room)(int poller, int fd, uint64_t token, bool on);
	/* The time since the other end's kernel last acknowledged anything. */
	uint64_t (*silence)(int fd);
	void (*close)(int fd);
};

extern const struct sl_tcp_calls sl_tcp_linux;

static inline const struct sl_tcp_calls *sl_tcp_calls(const struct sl_env *env)
{
	return env->system->tcp ? env->system->tcp : &sl_tcp_linux;
}

#endif

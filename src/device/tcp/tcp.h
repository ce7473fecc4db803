/* tcp.h: what the files of the TCP device share.
 *
 * A rail listens on one port of each chosen address. Datagrams to a peer travel on a connection
 * that is made on demand, and closed when others need the room. A lane has one of its own, so that
 * its traffic wakes no service thread.
 */
#ifndef SL_DEVICE_TCP_TCP_H
#define SL_DEVICE_TCP_TCP_H

#include <errno.h>

#include "device/datapath.h"
#include "device/tcp/frame.h"
#include "device/tcp/survey.h"

/* Callers that have not proved themselves yet. */
#define SL_TCP_CALLERS 64

struct sl_tcp {
	struct sl_domain base;
	const struct sl_env *env;
	struct sl_tcp_survey survey;
};

/* Its address is its token in a poller. */
struct sl_tcp_socket {
	int fd; /* -1 while there is none */
	enum {
		SL_TCP_LISTENER,
		SL_TCP_CALLER,
		SL_TCP_ATTEMPT,
		SL_TCP_COURIER,
		SL_TCP_LANE
	} kind;
	bool awaits_room;
};

struct sl_tcp_caller {
	struct sl_tcp_socket socket;
	uint8_t address; /* of the listener */
	uint8_t have;
	bool answered;
	uint64_t since;
	struct sl_tcp_greeting greeting;
};

struct sl_tcp_rail {
	struct sl_rail base;
	const struct sl_env *env;
	const struct sl_tcp_calls *calls;
	const struct sl_tcp_survey *survey;
	uint64_t endpoint, timeout;

	/* Lanes. */
	int poller;
	bool armed;  /* `poller` is in `wake_fd`, where those differ */
	bool looked; /* this pass has asked the kernel */
	uint32_t packet_size, lane_count, last_number, hurried_lanes;
	struct sl_tcp_lane *latest; /* the last on which anything came, or NULL */
	uint64_t polled_at;
	struct sl_list lanes, ready, completing, ailing;

	/* Datagrams. */
	struct sl_list couriers; /* the one used last comes last */
	uint32_t courier_count;
	struct sl_tcp_courier *reading; /* it may hold whole frames; or NULL */

	struct sl_list dials;
	bool listening, deaf; /* deaf: the listeners are not watched */
	uint64_t deaf_until;
	bool told_no_descriptor;
	struct sl_tcp_socket listeners[SL_IP_ADDRESSES];
	struct sl_tcp_caller callers[SL_TCP_CALLERS];
};

static inline struct sl_tcp_rail *sl_tcp_rail(struct sl_rail *rail)
{
	return SL_OWNER(rail, struct sl_tcp_rail, base);
}

/* What the connection's silence counts for in an outage, which leaves time to try again. */
static inline uint64_t sl_tcp_silence_of(const struct sl_tcp_rail *rail, int fd)
{
	uint64_t silence = rail->calls->silence(fd);

	return SL_MIN(silence, rail->env->config.outage_limit / 2);
}

/* tcp.c */
/* Gives the socket that descriptor and watches it, or closes it and fails. */
int sl_tcp_watch(struct sl_tcp_rail *rail, struct sl_tcp_socket *socket, int fd);
/* Takes the descriptor back from it. */
int sl_tcp_unwatch(struct sl_tcp_rail *rail, struct sl_tcp_socket *socket);
void sl_tcp_hang_up(struct sl_tcp_rail *rail, struct sl_tcp_socket *socket);
void sl_tcp_await_room(struct sl_tcp_rail *rail, struct sl_tcp_socket *socket, bool on);
/* Reads towards `size` bytes, of which it has `have`. Returns 0 once it has all. */
int sl_tcp_read_fixed(struct sl_tcp_rail *rail, int fd, void *bytes, size_t size, uint8_t *have);
/* What belongs in `field` of the greeting: a proof of all before it. */
uint64_t sl_tcp_proof(uint64_t key, const struct sl_tcp_greeting *greeting, const uint64_t *field);
/* For the few bytes of a greeting, which a new connection has room for. */
int sl_tcp_write_fixed(struct sl_tcp_rail *rail, int fd, void *bytes, size_t size);
/* Says once that the process has no descriptor left, if that is what `status` means. */
void sl_tcp_note_shortage(struct sl_tcp_rail *rail, int status);

/* listen.c */
int sl_tcp_listen(struct sl_tcp_rail *rail, bool at_once);
void sl_tcp_admit(struct sl_rail *base);
void sl_tcp_accept(struct sl_tcp_rail *rail, struct sl_tcp_socket *listener);
void sl_tcp_hear_caller(struct sl_tcp_rail *rail, struct sl_tcp_caller *caller);
void sl_tcp_listeners_tick(struct sl_tcp_rail *rail, uint64_t now);
void sl_tcp_listeners_close(struct sl_tcp_rail *rail);

/* dial.c: a dial tries a listener's addresses until one proves to be the peer. Its owner is a lane
 * or a courier, and cancels it in any case. */
struct sl_tcp_dial;
/* `first` is the address to start with, or NULL. Returns NULL without memory. */
struct sl_tcp_dial *sl_tcp_dial(struct sl_tcp_rail *rail, const struct sl_route *to,
                                const struct sl_ip *first, struct sl_tcp_socket *owner,
                                uint32_t from_lane, uint32_t to_lane);
void sl_tcp_dial_cancel(struct sl_tcp_rail *rail, struct sl_tcp_dial **dial);
/* Whether it may yet reach that listener. */
bool sl_tcp_dial_goes_on(const struct sl_tcp_dial *dial, const struct sl_listener *listener);
/* Whether a kernel has long held its call for a process that does not answer. */
bool sl_tcp_dial_is_held(const struct sl_tcp_dial *dial, uint64_t now);
void sl_tcp_continue_attempt(struct sl_tcp_rail *rail, struct sl_tcp_socket *socket);
void sl_tcp_dials_tick(struct sl_tcp_rail *rail, uint64_t now);

/* datagram.c */
int sl_tcp_send_datagram(struct sl_rail *base, const struct sl_route *to, const void *data,
                         size_t length, unsigned flags);
size_t sl_tcp_receive_datagram(struct sl_rail *base, uint8_t data[SL_DATAGRAM_MAX]);
uint64_t sl_tcp_silence(struct sl_rail *base, uint64_t endpoint);
/* Each takes a proven connection. */
void sl_tcp_courier_dialled(struct sl_tcp_rail *rail, struct sl_tcp_socket *socket, int fd,
                            const struct sl_ip *ip);
void sl_tcp_courier_called(struct sl_tcp_rail *rail, int fd, uint64_t endpoint);
/* The address at which we have reached the endpoint, or NULL. */
const struct sl_ip *sl_tcp_courier_address(const struct sl_tcp_rail *rail, uint64_t endpoint);
/* A lane whose connection could not be made bars the next for a while, so that the engine goes on
 * with datagrams. */
void sl_tcp_bar_lanes(struct sl_tcp_rail *rail, uint64_t endpoint);
bool sl_tcp_lanes_are_barred(const struct sl_tcp_rail *rail, uint64_t endpoint);
/* Closes those that have long been dialling for nobody; at SL_NEVER, all. */
void sl_tcp_couriers_tick(struct sl_tcp_rail *rail, uint64_t now);

#endif

/* bed.h: two users of the verbs device, on simulated adapters or on this machine's own. */
#ifndef SL_TESTS_VERBS_BED_H
#define SL_TESTS_VERBS_BED_H

#include "unit.h"

#include "device/verbs/rail.h"
#include "fabric/fabric.h"

#define BED_PACKET 2048
#define BED_MEMORY 16384
#define BED_RECEIVES 8

static const struct sl_rail_attr bed_rail_attr = { .packet_size = BED_PACKET };

struct end {
	struct sl_env env;
	struct sl_domain *verbs;
	struct sl_rail *rail; /* on the first port */
	uint8_t *memory;      /* BED_MEMORY bytes with every access right */
	struct sl_keys *keys;
};

struct pair {
	struct sl_lane *near, *far;
};

/* Both ends live in one simulated process, so its rails reach each other through one port. */
extern struct bed {
	const struct sim_profile *profile; /* NULL: real adapters */
	struct sim_host host;
	struct sim_process process;
	struct sl_verbs_calls calls; /* a test may replace any before it opens an end */
	struct end near, far;
	char log[8192], why[1024];
} bed;

/* Makes a fresh machine; `settings` are as for unit_env_init(). */
void bed_begin(unsigned ports, unsigned ports_per_adapter, const char *const *settings);
/* Returns the first error, and leaves what did open to bed_end(). */
int bed_open_end(struct end *end);
/* A machine with one port, and both ends open. */
void bed_open(const char *const *settings);
/* Closes what is open, and checks that nothing is left. */
void bed_end(void);

struct sl_route bed_route(const struct end *end);
int bed_try_connect(struct pair *pair, uint32_t receives);
struct pair bed_connect(uint32_t receives);
void bed_disconnect(struct pair pair);

/* Lets a moment pass and reads the adapters' events. Fails the test after too many calls. */
void bed_pass(void);
#define bed_until(condition) \
	while (!(condition)) \
	bed_pass()

bool bed_is_readable(int fd);
struct sl_send_completion bed_completion(struct end *end);
struct sl_arrival bed_arrival(struct end *end);
struct sl_rail_event bed_event(struct sl_rail *rail);
/* Polls until every closed lane has been disposed of, and checks that all room is back. */
void bed_settle(struct end *end);

/* A request for `length` bytes at `offset` in the memory of both ends, from near to far. */
struct sl_work bed_work(enum sl_opcode opcode, size_t offset, uint32_t length, unsigned flags);
void bed_post(struct sl_lane *lane, struct sl_work work);
/* Sends one packet over a new pair of lanes, and one datagram, and checks them. */
void bed_check_traffic(void);

#endif

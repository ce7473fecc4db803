/* job.h: runs each case of a test as a few processes that use only the public API.
 *
 * Every rank starts with an endpoint and all the ranks, itself too, as peers. The environment
 * chooses the device, so SLUICE_DEVICES=verbs runs the same cases on an adapter. A program takes
 * the names of cases as arguments, and runs them all by default.
 */
#ifndef SL_TESTS_JOB_H
#define SL_TESTS_JOB_H

#include <errno.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <sys/types.h>

#include "sluice.h"

#define JOB_MAX_RANKS 8
#define JOB_SHARED_SIZE 4096
#define KIB ((size_t)1024)
#define MIB (1024 * KIB)
#define COUNT(array) (sizeof(array) / sizeof(*(array)))

struct rank {
	int id, size;
	sluice_context *context;
	sluice_endpoint *endpoint;
	sluice_peer peers[JOB_MAX_RANKS];
	sluice_peer other; /* the next rank */
	long argument;     /* the case's */
	void *shared;      /* JOB_SHARED_SIZE zeroed bytes that all ranks see */
};

struct job_case {
	const char *name;
	void (*run)(struct rank *rank);
	const char *settings; /* "SLUICE_A=1 SLUICE_B=2", over the environment */
	long argument;
	int ranks; /* 2 by default */
	uint64_t endpoint_flags, usual_ignore;
	void (*prepare)(struct rank *rank); /* before Sluice is opened */
	unsigned seconds;                   /* the time limit; 60 by default */
	unsigned killed; /* a bit for each rank that is meant to die by SIGKILL */
	bool unopened;   /* the case opens Sluice itself */
	bool shm_only, verbs_only;
	bool on_request; /* too big for every run: only when named */
};

int job_main(int argc, char **argv, const struct job_case *cases, size_t count);

__attribute__((noreturn, format(printf, 3, 4))) void job_fail(const char *file, int line,
                                                              const char *format, ...);
/* Ends the whole case as skipped. */
__attribute__((noreturn)) void job_skip(const char *reason);

#define CHECK(condition) ((condition) ? (void)0 : job_fail(__FILE__, __LINE__, "%s", #condition))
#define CHECK_THAT(left, relation, right)                                                   \
	do {                                                                                \
		long long left_ = (long long)(left), right_ = (long long)(right);           \
		if (!(left_ relation right_))                                               \
			job_fail(__FILE__, __LINE__, "%s %s %s, with %lld and %lld", #left, \
			         #relation, #right, left_, right_);                         \
	} while (0)
#define CHECK_EQUAL(left, right) CHECK_THAT(left, ==, right)
#define CHECK_OK(call) CHECK_THAT(call, ==, 0)

/* The ranks and their side channel. */

bool job_on_network(void);
bool job_on_tcp(void);
bool job_on_verbs(void);
pid_t job_pid(int id);
/* Return once every thread of that rank has stopped. The first sends the signal too. */
void job_stop(int id);
void job_await_stop(int id);
/* Opens with the case's settings. Collective, as is job_exchange_addresses(). */
void job_open(struct rank *rank);
void job_exchange_addresses(struct rank *rank);
/* Closes whatever is still open. The harness does so after a last barrier. */
void job_close(struct rank *rank);
/* Waits for the ranks that are not meant to die, or have not yet; the first kind advances the
 * endpoint meanwhile, and the second makes no call to Sluice. */
void job_barrier(struct rank *rank);
void job_barrier_away(struct rank *rank);
/* Collective: every rank gets the `size` bytes, at most 256, of rank `from`. */
void job_broadcast(struct rank *rank, int from, void *bytes, size_t size);
/* The lines that this rank has printed on standard error and that hold `text`. */
int job_logged(const char *text);

/* Operations. */

/* A zeroed one is the context of an operation that job_wait() is to see. */
struct op {
	bool finished;
	struct sluice_completion done;
};

/* Polls once, and files each completion in the `struct op` that is its context. */
int job_poll(sluice_endpoint *endpoint);
/* Returns the operation's status, and readies `op` for another. */
int job_wait(sluice_endpoint *endpoint, struct op *op);
/* The next completion, whatever its context. */
struct sluice_completion job_next(sluice_endpoint *endpoint);
void job_poll_for(sluice_endpoint *endpoint, int milliseconds);
uint64_t job_statistic(sluice_endpoint *endpoint, const char *name);
uint64_t job_succeeded(sluice_endpoint *endpoint, uint32_t kind);

/* Blocking, with the pattern that `tag` seeds; the receive checks every byte. */
void job_send(sluice_endpoint *endpoint, sluice_peer to, size_t length, uint64_t tag);
void job_recv(sluice_endpoint *endpoint, sluice_peer from, size_t length, uint64_t tag);
/* Ranks 0 and 1 exchange enough small messages to have a ring each way, where rings are on. */
void job_warm_up(struct rank *rank);

/* Bytes and time. */

void *job_alloc(size_t length);
void job_fill(void *bytes, size_t length, uint64_t seed);
bool job_filled(const void *bytes, size_t length, uint64_t seed);
long job_milliseconds(void);
void job_sleep(int milliseconds);

#endif

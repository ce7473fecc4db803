/* checked.h: what the scenarios of the checked MPI program share.
 *
 * A scenario runs on every rank, verifies every byte that it receives, and aborts the job at the
 * first difference. None knows of Sluice: each also passes on an MPI's own transport, as far as
 * that transport makes the same promise.
 */
#ifndef CHECKED_H
#define CHECKED_H

#include <mpi.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define KIB ((size_t)1 << 10)
#define MIB ((size_t)1 << 20)
#define COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))
#define WORLD MPI_COMM_WORLD

/* The job, and this rank's neighbours in a ring of all ranks. */
extern int rank, ranks, left, right;

_Noreturn void fail(const char *file, int line, const char *format, ...)
	__attribute__((format(printf, 3, 4)));
#define CHECK(condition, ...) ((condition) ? (void)0 : fail(__FILE__, __LINE__, __VA_ARGS__))

/* The value of NAME=VALUE on the command line. */
long setting(const char *name, long fallback);
/* With light=1, for emulated guests and crowded cores, scenarios do less. */
long scaled(long full, long light);

void *allocate(size_t len);
uint64_t scramble(uint64_t value);
/* Names the pattern of one rank's nth message. */
uint64_t seed_of(int sender, uint64_t nth);
void fill(void *buf, size_t len, uint64_t seed);
/* The offset of the first byte that fill() would not have written, or len. */
size_t first_difference(const void *buf, size_t len, uint64_t seed);
void verify(const void *buf, size_t len, uint64_t seed);
/* Checks a receive's length as well as its bytes. */
void verify_received(const void *buf, size_t len, uint64_t seed, const MPI_Status *status);
/* Mostly small, sometimes a few buffers long, now and then a rendezvous. */
size_t mixed_size(uint64_t seed);
#define MIXED_MAX (256 * KIB)

/* Files in the working directory let ranks, and test cases, signal each other outside MPI. */
void raise_flag(const char *name);
bool flag_is_raised(const char *name);
void await_flag(const char *name);
double seconds(void);
void pause_for(double duration);

/* messages.c */
void check_sizes(void);
void check_crossing(void);
void check_truncation(void);
void check_datatypes(void);
void check_huge(void);
/* matching.c */
void check_wildcards(void);
void check_posted_order(void);
void check_probes(void);
void check_synchronous(void);
/* mix.c */
void check_mix(void);
/* collectives.c */
void check_collectives(void);
void check_shifting(void);
/* windows.c */
void check_windows(void);
void check_passive_target(void);
void check_counter(void);
void check_shared_window(void);
/* requests.c */
void check_send_modes(void);
void check_matched(void);
void check_cancel(void);
void check_freed(void);
void check_limits(void);
void check_streamed(void);
void check_regular(void);
/* processes.c */
void check_spawn(void);
void check_connect(void);
void check_sessions(void);
void check_session_threads(void);
void check_partitioned(void);
void check_dead_peer(void);
/* window_types.c */
void check_window_types(void);
void check_every_op(void);
void check_wide_sums(void);
/* window_epochs.c */
void check_locks(void);
void check_window_errors(void);
void check_windows_left(void);
void check_attaching(void);
/* accumulates.c */
void check_mixed_accumulates(void);
void check_negative_minimum(void);
/* remap.c */
void check_remap(void);
/* threads.c */
void check_threads(void);
void check_threaded_windows(void);
void check_threaded_flush(void);
void check_threaded_free(void);
/* progress.c */
void check_sender_away(void);
void check_receiver_away(void);
void check_late_receiver(void);
void check_unread_frame(void);
void check_both_away(void);
void check_idle(void);
void check_flood(void);
void check_last_first(void);
/* stream.c */
void check_stream(void);
/* timing.c */
void time_token(void);
void time_bandwidth(void);

#endif

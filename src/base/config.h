/* config.h: the knobs. config.c declares each one once: its name, default, range and help. */
#ifndef SL_BASE_CONFIG_H
#define SL_BASE_CONFIG_H

#include "base/system.h"

/* The value of a number that is left to Sluice. */
#define SL_AUTO UINT64_MAX

enum sl_rndv_choice {
	SL_RNDV_AUTO,
	SL_RNDV_GET,
	SL_RNDV_PUT,
	SL_RNDV_COPY
};
enum sl_idle_choice {
	SL_IDLE_AUTO,
	SL_IDLE_SPIN,
	SL_IDLE_YIELD,
	SL_IDLE_SLEEP
};
enum sl_progress_choice {
	SL_PROGRESS_MANUAL,
	SL_PROGRESS_THREAD
};
enum sl_rail_policy {
	SL_RAIL_FIXED,
	SL_RAIL_ROUND_ROBIN
};
enum sl_atomics_choice {
	SL_ATOMICS_AUTO,
	SL_ATOMICS_CPU,
	SL_ATOMICS_ADAPTER
};
enum sl_tuning_choice {
	SL_TUNING_AUTO,
	SL_TUNING_GENERIC,
	SL_TUNING_ZEN5,
	SL_TUNING_SAPPHIRE_RAPIDS
};

/* A name may hold a shell's wildcards. */
struct sl_device_list {
	unsigned count, network_count;
	struct sl_device_name {
		char name[64]; /* of an adapter, or of a network interface on it */
		unsigned port; /* 0: every active one */
	} names[8];
	struct sl_network {
		char name[64];      /* of an interface, or the text of a subnet */
		uint8_t subnet[16]; /* IPv4 is mapped into IPv6 */
		uint8_t bits;       /* 0 for an interface */
	} networks[6];
};

/* SLUICE_DEVICES. With `tcp` and no networks named, the fastest interfaces are used. */
struct sl_device_choice {
	bool automatic; /* a missing kind of device is no error */
	bool shm, verbs, tcp;
	bool exact; /* an adapter is named in full, so all that are named are used, near or not */
	struct sl_device_list named, excluded;
};

/* Both are SL_AUTO if it is left to Sluice. */
struct sl_range {
	uint64_t first, last;
};

/* A field is named as its knob is. Switches are 0 or 1, and times are nanoseconds. */
struct sl_config {
	struct sl_device_choice devices;
	char stats[1024];
	uint64_t log, idle, progress, crc, tuning;

	uint64_t credits, eager_max, unexpected_max, unexpected_messages, vbuf_size, vbuf_max;
	uint64_t ring_slots, ring_slot_size, ring_peers, ring_after;
	uint64_t rndv, rndv_chunk, cma, cma_min, atomics;
	uint64_t reg_cache_bytes, reg_cache_entries, odp, relaxed_ordering;
	uint64_t gpu_ipc, gpu_direct, gpu_eager_max, gpu_cache;

	uint64_t connections, connect_after;
	struct sl_range tcp_ports;
	uint64_t sq_depth, cq_depth, srq, srq_depth, inline_size, qps_per_port, rail_policy;
	uint64_t traffic_class, service_level, pkey, gid_index, hop_limit;
	uint64_t ack_timeout, retry_count, rnr_timer, rnr_retry, reads_in_flight;

	uint64_t outage_limit, pause_limit, stall_warning, close_timeout;
};

#define SL_KNOB_PREFIX "SLUICE_"
#define SL_KNOBS_MAX 64

/* Each overrides those before it. */
enum sl_config_source {
	SL_FROM_DEFAULT,
	SL_FROM_SITE,
	SL_FROM_USER,
	SL_FROM_ENVIRONMENT,
	SL_FROM_CALLER
};

struct sl_origin {
	enum sl_config_source source;
	unsigned line; /* of a file */
};

/* Reads the files, the environment and `settings` ("SLUICE_NAME=value" up to a NULL; may be NULL).
 * Logs a bad value, leaves that knob at its default, and returns -EINVAL. */
int sl_config_read(struct sl_config *config, const struct sl_system *system,
                   const char *const *settings);
/* The same for a tool that leaves the faults for the ranks to report. */
void sl_config_peek(struct sl_config *config, const char *const *settings);
/* As the first, and tells where each value came from, in the order of sl_config_describe(). */
int sl_config_trace(struct sl_config *config, const struct sl_system *system,
                    const char *const *settings, struct sl_origin origins[SL_KNOBS_MAX]);

#define SL_KNOB_TEXT_SIZE 1024

/* A knob as a user sees it. */
struct sl_knob_info {
	const char *name;                /* such as "SLUICE_CREDITS" */
	const char *initial;             /* the default; empty if there is none */
	const char *help;                /* whole sentences, on one line */
	char accepts[SL_KNOB_TEXT_SIZE]; /* such as "a number from 2 to 512" */
	char value[SL_KNOB_TEXT_SIZE];   /* in a form that parses back */
};

/* Describes the knobs in turn, from an `index` of 0. Returns false past the last. */
bool sl_config_describe(const struct sl_config *config, size_t index, struct sl_knob_info *info);

static inline uint64_t sl_config_or(uint64_t value, uint64_t automatic)
{
	return value == SL_AUTO ? automatic : value;
}

#endif

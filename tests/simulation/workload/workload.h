/* workload.h: one seeded run: a few ranks with random knobs play random scripts under random
 * faults.
 *
 * The players share this state, as no real processes could, so that each knows what it is owed.
 */
#ifndef SIM_WORKLOAD_H
#define SIM_WORKLOAD_H

#include "base/stats.h"
#include "rank.h"
#include "workload/buffer.h"
#include "world/task.h"

#define SIM_PLAYERS_MAX 6
#define SIM_ANYONE SIM_PLAYERS_MAX
/* No rank sends more than this without a rendezvous. */
#define SIM_EAGER_MAX 8192

struct sim_player;

/* The first member of whatever is passed to Sluice as a context. */
struct sim_operation {
	void (*complete)(struct sim_player *player, struct sim_operation *operation,
	                 const struct sluice_completion *completion);
	struct sl_list pending; /* in its player, until it completes */
	const char *what;
	unsigned number, peer;
};

struct sim_message {
	struct sim_operation operation;
	struct sl_list in_stream;
	uint64_t tag, data;
	uint32_t flags;
	size_t length;
	const uint8_t *payload;
	struct sim_buffer *buffer;
	bool unmapped;
	unsigned matched_by; /* the tick by which its send said that a receive had it, or 0 */
};

/* What a receive or a probe reported about one message. */
struct sim_match {
	struct sl_list link;
	unsigned from, tick;
	size_t offset;
	struct sluice_completion completion;
	const uint8_t *bytes;
};

struct sim_receive_record {
	struct sim_operation operation;
	struct sl_list in_history;
	uint64_t tag, ignore;
	uint32_t flags;
	struct sim_buffer *buffer; /* NULL for a probe that claims nothing */
	struct sl_list matches;    /* in the order of the buffer */
	unsigned cancelled_at;     /* a tick, or 0 */
	bool failed;
	bool drains; /* it is counted in its player's `draining` */
};

/* The messages from one player to another. */
struct sim_stream {
	struct sl_list messages;
	unsigned sent, received;
	uint64_t last_data;
	size_t longest;
	/* A bit was flipped, or their shared memory was refused, so the two may give each other up.
	 */
	bool damaged;
};

enum sim_waiting {
	SIM_SPINS,
	SIM_WAITS,
	SIM_WATCHES_DESCRIPTOR
};

struct sim_player {
	struct sim_rank rank;
	struct sim_task *task;
	unsigned number;
	enum {
		SIM_OPENING,
		SIM_PLAYING,
		SIM_DRAINING,
		SIM_CLOSING,
		SIM_GONE
	} state;

	struct sluice_endpoint_attr attr;
	enum sim_waiting waiting;
	int poller, eventfd; /* for SIM_WATCHES_DESCRIPTOR */
	unsigned pace_odds;  /* after one action in so many, it lets the fabric catch up */
	bool asleep, poked, paused;
	bool has_shm;
	bool oversubscribed; /* it spins for long enough to sleep */
	uint32_t credits, ring_slots;
	size_t eager_max, vbuf_size, slot_size;

	bool leaves_early; /* closes with traffic in flight */
	bool killed;
	bool abandoned; /* it is gone, and has not delivered all that it accepted */

	uint8_t address[SLUICE_ADDRESS_SIZE];
	unsigned address_version;
	uint64_t endpoint_id;
	struct {
		sluice_peer index;
		unsigned version; /* of the address that was added; 0 for none */
	} peers[SIM_PLAYERS_MAX];

	struct sl_list sends;    /* pending, with one-sided operations */
	struct sl_list receives; /* pending */
	struct sl_list history;  /* all receives and probes, in the order of their posting */
	unsigned draining[2];    /* pending receives that match any tagged, any untagged message */
	uint64_t sends_accepted;
	bool sends_counted;                   /* sluice_count() has caught up with sends_accepted */
	const struct sim_operation *mourning; /* a receive that only the victim's death can end */
	uint64_t mourning_since;              /* 0 once it has */
	struct sim_windows *windows;
};

enum sim_marathon {
	SIM_NO_MARATHON,
	SIM_MARATHON_SHM,
	SIM_MARATHON_VERBS,
	SIM_MARATHON_ROUND_ROBIN,
	SIM_MARATHON_DATAGRAMS,
	SIM_MARATHON_KINDS = SIM_MARATHON_DATAGRAMS
};

struct sim_run {
	enum {
		SIM_OPEN,
		SIM_PLAY,
		SIM_CLOSE
	} phase;
	unsigned count, networks;
	struct sim_player players[SIM_PLAYERS_MAX];
	struct sim_host hosts[SIM_PLAYERS_MAX];
	struct sim_stream streams[SIM_PLAYERS_MAX][SIM_PLAYERS_MAX]; /* [from][to] */

	/* What this run includes. */
	enum {
		SIM_VERBS_ALONE,
		SIM_BOTH_DEVICES,
		SIM_SHM_ALONE
	} devices;
	enum {
		SIM_NO_TCP,
		SIM_TCP_INSTEAD, /* of verbs */
		SIM_TCP_BESIDE   /* and some ranks may have no adapter */
	} tcp;
	bool dead_ends; /* calls may go unanswered, so even a calm run waits for timers */
	enum sim_marathon marathon;
	bool calm; /* nothing is lost or refused, and nobody is away */
	bool refusals, one_sided, pauses, away, tricky, crc, unmapped, last_first;
	bool sleepers, gpus;
	bool naps;   /* players fall quiet for long enough to lose rings and lanes */
	bool scarce; /* the adapters run out of queue pairs */
	bool small_pools;
	bool churn;    /* evictions meet one-sided operations */
	bool capped;   /* few messages may be unmatched */
	bool warms_up; /* the scripts start once the connections are up */
	unsigned rail_faults;
	bool kills, stops, flips, floods;
	bool adapter_atomics;   /* and so an atomic may fail with its outcome unknown */
	bool needs_first_ports; /* every atomic goes through one, so none may be lost for good */
	unsigned actions;
	size_t longest; /* message */
	uint64_t outage_limit;

	unsigned tick;          /* counts the players' operations and completions */
	uint64_t last_progress; /* when it last rose */
	struct sim_player *victim;
	unsigned flips_done;
	bool flip_reported;
	uint64_t writes;    /* on TCP */
	uint64_t transfers; /* all but liveness probes */
	uint64_t probes, handshakes,
		extensions; /* datagrams that look for a rail, and all others */
};

extern struct sim_run sim_run;
/* The engine's counters, summed over all runs. */
extern struct sl_stats sim_statistics;

/* NOLINTBEGIN(bugprone-macro-parentheses): the argument is a name being declared. */
#define sim_each_player(player)                           \
	for (struct sim_player *player = sim_run.players; \
	     player < sim_run.players + sim_run.count; player++)
/* NOLINTEND(bugprone-macro-parentheses) */

/* run.c */
/* Returns if all held. Few seeds are marathons, unless `marathon` makes this one so. */
void sim_run_seed(uint64_t seed, bool marathon);
unsigned sim_progress(void);
/* Whether operations between the two may fail, since one has left or their link was damaged. */
bool sim_severed(unsigned a, unsigned b);
/* Whether `to` is sure to be offered all that `from` has sent it. */
bool sim_guaranteed(unsigned from, unsigned to);
bool sim_share_memory(unsigned a, unsigned b);
/* Whether the player has had a message from a peer on shared memory. */
bool sim_has_neighbour(const struct sim_player *player);

/* scenario.c */
void sim_choose_scenario(void);

/* player.c: the calls of one player, on its task. */
/* Polls once, and returns the number of completions. */
int sim_poll(struct sim_player *player);
/* Polls until something completes or changes, or for a while. */
void sim_advance(struct sim_player *player, uint64_t limit);
/* Makes a player look again at the shared state. Called from anywhere. */
void sim_poke(struct sim_player *player);
void sim_poke_all(void);
sluice_peer sim_peer(struct sim_player *player, unsigned number);
unsigned sim_peer_number(struct sim_player *player, sluice_peer peer);
void sim_operation_init(struct sim_operation *operation, const char *what, unsigned peer);
/* Fails the run unless `result` is 0 or has a cause in this run. Returns whether it is 0. */
bool sim_accepted(struct sim_player *player, const struct sim_operation *operation, int result);
/* The same for the status of a completion. */
bool sim_succeeded(struct sim_player *player, const struct sim_operation *operation, int status);
void sim_player_open(struct sim_player *player);
void sim_player_pause(struct sim_player *player);
void sim_player_close(struct sim_player *player);

/* script.c */
void sim_play(void *argument);

/* marathon.c */
void sim_marathon_reset(void);
void sim_run_marathon(struct sim_player *player);

/* messages.c */
size_t sim_message_length(const struct sim_player *player);
size_t sim_piece_count(void);
uint64_t sim_some_tag(void);
/* `flags` may hold SLUICE_UNTAGGED. */
void sim_send(struct sim_player *player, unsigned to, uint64_t tag, size_t length, uint32_t flags);
/* Returns NULL if the call was refused. */
struct sim_receive_record *sim_receive(struct sim_player *player, unsigned from, uint64_t tag,
                                       uint64_t ignore, uint32_t flags);
void sim_probe(struct sim_player *player, unsigned from, uint64_t tag, uint64_t ignore,
               uint32_t flags);
void sim_cancel(struct sim_player *player, struct sim_receive_record *receive);

/* reference.c */
void sim_check_matching(struct sim_player *player);

/* one_sided.c */
void sim_windows_open(struct sim_player *player);
void sim_windows_close(struct sim_player *player);
void sim_one_sided(struct sim_player *player, unsigned target);
void sim_put_landed(struct sim_player *player, const struct sluice_completion *completion);
/* Whether the player has been told of every put with data that it is sure to get. */
bool sim_puts_announced(const struct sim_player *player);
/* The puts, gets and atomics that are under way to it. */
unsigned sim_accesses_pending(const struct sim_player *player);
void sim_check_windows(const struct sim_player *player);
bool sim_in_closed_window(uint64_t address);

/* faults.c */
void sim_faults_begin(void);
/* Called between any two steps. */
void sim_faults_step(void);
/* Repairs what can be, and calls off the faults still to come. */
void sim_faults_end(void);

/* wire.c */
void sim_watch_wire(void);
/* May pick this message as the one that has a bit flipped on its way. */
void sim_mark_for_damage(const struct sim_message *message);

/* board.c */
void sim_show_boards(struct sl_system *system);

#endif

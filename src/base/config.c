/* config.c: the table of knobs. */
#include "base/config.h"

#include "base/knob.h"

#define GIB (1024 * SL_MIB)
#define TIB (1024 * GIB)
#define LONGEST_TIME (SL_SECOND * 3600 * 8760)

#define FIELD_SIZE(field) sizeof(((struct sl_config *)0)->field)
#define KNOB(variable, field, default_text, knob_kind)                   \
	.name = (variable), .offset = offsetof(struct sl_config, field), \
	.initial = (default_text), .kind = (knob_kind)
#define RANGE(from, to) .least = (from), .most = (to)

const struct sl_knob sl_knobs[] = {
	{ KNOB("SLUICE_DEVICES", devices, "auto", SL_KNOB_DEVICES),
	  .help = "The devices to use. auto takes shared memory within a node, the nearest active "
	          "ports between nodes, and TCP where those do not reach. A list without shm uses "
	          "the network within a node too, and one without tcp forbids TCP. A network "
	          "interface's name stands for its adapter. Of the ports that wildcards match, the "
	          "nearest are used. A list that only leaves out starts from auto." },
	{ KNOB("SLUICE_TCP_PORTS", tcp_ports, "auto", SL_KNOB_RANGE), RANGE(1, 65535),
	  .help = "The TCP ports on which endpoints listen, for a firewall. Each endpoint takes "
	          "one. auto lets the kernel choose." },
	{ KNOB("SLUICE_STATS", stats, "", SL_KNOB_PATH), .most = FIELD_SIZE(stats) - 1,
	  .help = "A path prefix. Each process keeps its counters in PREFIX.HOST.PID.json, which "
	          "it rewrites as it runs." },
	{ KNOB("SLUICE_LOG", log, "warn", SL_KNOB_KEYWORD), .keywords = "error|warn|info|debug",
	  .help = "How much to print on standard error." },
	{ KNOB("SLUICE_IDLE", idle, "auto", SL_KNOB_KEYWORD), .keywords = "auto|spin|yield|sleep",
	  .help = "What a process does while it waits. auto spins; when ranks share a core it "
	          "yields, or sleeps if a yield does not reach them." },
	{ KNOB("SLUICE_PROGRESS", progress, "manual", SL_KNOB_KEYWORD), .keywords = "manual|thread",
	  .help = "Whether transfers advance only inside calls to Sluice, or also on a thread of "
	          "their own." },
	{ KNOB("SLUICE_CRC", crc, "off", SL_KNOB_SWITCH),
	  .help = "Checks the data from end to end with CRC32C." },
	{ KNOB("SLUICE_TUNING", tuning, "auto", SL_KNOB_KEYWORD),
	  .keywords = "auto|generic|zen5|sapphire_rapids",
	  .help = "The CPU for which copies within a node are tuned. Each runs on any CPU, and "
	          "auto gives later models the profile of their forerunner." },
	{ KNOB("SLUICE_CREDITS", credits, "32", SL_KNOB_NUMBER), RANGE(2, 512),
	  .help = "Packets that one peer may send on the channel before it waits for the "
	          "receiver." },
	{ KNOB("SLUICE_EAGER_MAX", eager_max, "auto", SL_KNOB_SIZE), RANGE(0, GIB),
	  .help = "The largest message that is sent without a rendezvous. auto is 16K; 64K where "
	          "TCP "
	          "is the only network device; and 128K on shared memory with the tuning for zen5, "
	          "unless ranks outnumber their "
	          "cores." },
	{ KNOB("SLUICE_UNEXPECTED_MAX", unexpected_max, "32M", SL_KNOB_SIZE), RANGE(0, TIB),
	  .help = "Bytes of unmatched payload that an endpoint keeps. Beyond that, the data waits "
	          "at its sender." },
	{ KNOB("SLUICE_UNEXPECTED_MESSAGES", unexpected_messages, "2097152", SL_KNOB_NUMBER),
	  RANGE(16, 1 << 30),
	  .help = "Unmatched messages that an endpoint keeps, at about 320 bytes each. Beyond "
	          "that, the peers that have sent the most are told to wait." },
	{ KNOB("SLUICE_VBUF_SIZE", vbuf_size, "auto", SL_KNOB_SIZE), RANGE(512, 32 * SL_KIB),
	  .multiple = 64,
	  .help = "The size of a channel buffer. A longer eager message takes several." },
	{ KNOB("SLUICE_VBUF_MAX", vbuf_max, "auto", SL_KNOB_NUMBER), RANGE(8, 1 << 20),
	  .help = "The number of channel buffers to which a pool may grow." },
	{ KNOB("SLUICE_RING_SLOTS", ring_slots, "64", SL_KNOB_NUMBER), RANGE(0, 1024),
	  .power_of_two = true, .help = "Slots in a peer's ring. 0 turns the ring off." },
	{ KNOB("SLUICE_RING_SLOT_SIZE", ring_slot_size, "auto", SL_KNOB_SIZE),
	  RANGE(64, 16 * SL_KIB), .multiple = 64,
	  .help = "The size of a ring slot. auto holds a payload of 2K on verbs. On shared memory "
	          "it starts at 128 bytes, and grows with a busy peer's messages to hold up to 8K. "
	          "A longer message goes in a channel buffer." },
	{ KNOB("SLUICE_RING_PEERS", ring_peers, "32", SL_KNOB_NUMBER), RANGE(0, 64),
	  .help = "Peers to which an endpoint gives a ring. Each ring adds to the cost of a "
	          "poll, so at most 4 get one where ranks outnumber their cores. A peer that has "
	          "gone quiet gives its ring up to a busy one." },
	{ KNOB("SLUICE_RING_AFTER", ring_after, "16", SL_KNOB_NUMBER), RANGE(1, 65535),
	  .help = "Packets that a peer sends before it is given a ring." },
	{ KNOB("SLUICE_RNDV", rndv, "auto", SL_KNOB_KEYWORD), .keywords = "auto|get|put|copy",
	  .help = "How large messages move: the receiver reads (get), the sender writes (put), or "
	          "both copy through registered buffers (copy)." },
	{ KNOB("SLUICE_RNDV_CHUNK", rndv_chunk, "256K", SL_KNOB_SIZE), RANGE(4 * SL_KIB, GIB),
	  .help = "The piece of a large message that is transferred at a time." },
	{ KNOB("SLUICE_CMA", cma, "on", SL_KNOB_SWITCH),
	  .help = "Lets processes of one node copy straight between their buffers, where the "
	          "kernel allows it." },
	{ KNOB("SLUICE_CMA_MIN", cma_min, "auto", SL_KNOB_SIZE), RANGE(0, TIB),
	  .help = "The smallest message that is copied straight between two processes. With auto, "
	          "the receiver times both ways and uses the faster." },
	{ KNOB("SLUICE_ATOMICS", atomics, "auto", SL_KNOB_KEYWORD), .keywords = "auto|cpu|adapter",
	  .help = "Whether the target's CPU or its adapter applies atomic operations." },
	{ KNOB("SLUICE_REG_CACHE_BYTES", reg_cache_bytes, "auto", SL_KNOB_SIZE),
	  RANGE(0, 1024 * TIB),
	  .help = "Bytes that the registration cache keeps registered on an adapter. auto is half "
	          "the locked-memory limit, and at most a quarter of the node's memory, shared "
	          "among the ports. 0 turns the cache off." },
	{ KNOB("SLUICE_REG_CACHE_ENTRIES", reg_cache_entries, "4096", SL_KNOB_NUMBER),
	  RANGE(0, 1 << 20),
	  .help = "Registrations that the cache keeps on an adapter. 0 turns the cache off." },
	{ KNOB("SLUICE_GPU_IPC", gpu_ipc, "on", SL_KNOB_SWITCH),
	  .help = "Lets processes of one node copy straight between their GPUs' memory." },
	{ KNOB("SLUICE_GPU_DIRECT", gpu_direct, "on", SL_KNOB_SWITCH),
	  .help = "Lets adapters read and write a GPU's memory, where the drivers allow it." },
	{ KNOB("SLUICE_GPU_EAGER_MAX", gpu_eager_max, "4K", SL_KNOB_SIZE), RANGE(0, GIB),
	  .help = "The longest message that is copied out of a GPU before it is matched. The usual "
	          "eager limit holds too." },
	{ KNOB("SLUICE_GPU_CACHE", gpu_cache, "128", SL_KNOB_NUMBER), RANGE(0, 4096),
	  .help = "The handles, mappings and registrations of GPU memory that an endpoint keeps. "
	          "Memory that is freed stays taken while one is kept." },
	{ KNOB("SLUICE_ODP", odp, "off", SL_KNOB_SWITCH),
	  .help = "Registers user buffers with on-demand paging, where the adapter offers it." },
	{ KNOB("SLUICE_RELAXED_ORDERING", relaxed_ordering, "auto", SL_KNOB_SWITCH),
	  .help = "Lets the adapter reorder its PCIe writes. auto is on with AMD's CPUs, which "
	          "gain bandwidth from it. Never applies to a ring." },
	{ KNOB("SLUICE_CONNECTIONS", connections, "auto", SL_KNOB_NUMBER), RANGE(0, 1 << 20),
	  .help = "Peers on the network to which an endpoint is connected at one time. The others "
	          "are reached by datagrams. auto is this rank's share of the adapter's queue "
	          "pairs and of the locked memory, and at most 512." },
	{ KNOB("SLUICE_CONNECT_AFTER", connect_after, "16", SL_KNOB_NUMBER), RANGE(0, 65535),
	  .help = "Packets within about a second that earn a peer a free connection. 16 times as "
	          "many earn it that of an idle peer. 0 connects before the first message." },
	{ KNOB("SLUICE_SQ_DEPTH", sq_depth, "128", SL_KNOB_NUMBER), RANGE(4, 1 << 16),
	  .help = "The depth of a verbs send queue. Posts beyond it wait in the extended send "
	          "queue." },
	{ KNOB("SLUICE_CQ_DEPTH", cq_depth, "4096", SL_KNOB_NUMBER), RANGE(16, 1 << 22),
	  .help = "The depth of the send completion queue." },
	{ KNOB("SLUICE_SRQ", srq, "on", SL_KNOB_SWITCH),
	  .help = "Shares one receive queue among all peers, where the adapter offers it." },
	{ KNOB("SLUICE_SRQ_DEPTH", srq_depth, "auto", SL_KNOB_NUMBER), RANGE(4, 1 << 20),
	  .help = "Receive buffers in the shared receive queue. auto starts with 512, and grows "
	          "with the load to 4,095." },
	{ KNOB("SLUICE_INLINE_SIZE", inline_size, "128", SL_KNOB_SIZE), RANGE(0, 1024),
	  .help = "The largest packet that travels inside its work request, if the adapter takes "
	          "that much." },
	{ KNOB("SLUICE_QPS_PER_PORT", qps_per_port, "auto", SL_KNOB_NUMBER), RANGE(1, 4),
	  .help = "Queue pairs to a peer on each port. Each one is a rail. auto is 1, and on a "
	          "bond the number of its links." },
	{ KNOB("SLUICE_RAIL_POLICY", rail_policy, "fixed", SL_KNOB_KEYWORD),
	  .keywords = "fixed|round_robin",
	  .help = "Whether small messages keep to one rail or take the rails in turn." },
	{ KNOB("SLUICE_TRAFFIC_CLASS", traffic_class, "auto", SL_KNOB_NUMBER), RANGE(0, 255),
	  .help = "The traffic class of routed packets. On RoCE v2 it is the DSCP times 4, plus "
	          "the ECN bits. auto takes the system's setting for the port, and otherwise 0." },
	{ KNOB("SLUICE_SERVICE_LEVEL", service_level, "0", SL_KNOB_NUMBER), RANGE(0, 15),
	  .help = "The InfiniBand service level, or the Ethernet priority on RoCE." },
	{ KNOB("SLUICE_PKEY", pkey, "auto", SL_KNOB_NUMBER), RANGE(1, 0xffff),
	  .help = "The partition key, such as 0x8001. auto takes the first of which the port is a "
	          "full member." },
	{ KNOB("SLUICE_GID_INDEX", gid_index, "auto", SL_KNOB_NUMBER), RANGE(0, 255),
	  .help = "The entry of the port's GID table to use. auto prefers RoCE v2, and takes a "
	          "link-local address last." },
	{ KNOB("SLUICE_HOP_LIMIT", hop_limit, "64", SL_KNOB_NUMBER), RANGE(1, 255),
	  .help = "The hop limit of routed packets." },
	{ KNOB("SLUICE_ACK_TIMEOUT", ack_timeout, "auto", SL_KNOB_NUMBER), RANGE(0, 31),
	  .help = "The adapter waits 4.096 us times 2 to this power for an acknowledgement: 16 is "
	          "268 ms. 0 waits for ever. auto is 16 on InfiniBand and 18 on RoCE." },
	{ KNOB("SLUICE_RETRY_COUNT", retry_count, "6", SL_KNOB_NUMBER), RANGE(0, 7),
	  .help = "Times that the adapter repeats an unacknowledged packet. On Soft-RoCE, 7 means "
	          "for ever." },
	{ KNOB("SLUICE_RNR_TIMER", rnr_timer, "12", SL_KNOB_NUMBER), RANGE(0, 31),
	  .help = "The code for the pause after a receiver was not ready: 1 is 0.01 ms, 12 is 0.64 "
	          "ms, 31 is 492 ms, and 0 is 655 ms." },
	{ KNOB("SLUICE_RNR_RETRY", rnr_retry, "7", SL_KNOB_NUMBER), RANGE(0, 7),
	  .help = "Times that the adapter repeats a packet for which the receiver was not ready. 7 "
	          "means for ever." },
	{ KNOB("SLUICE_READS_IN_FLIGHT", reads_in_flight, "auto", SL_KNOB_NUMBER), RANGE(1, 255),
	  .help = "RDMA reads and atomics in flight on one queue pair. auto is 16, or what both "
	          "adapters allow if that is less." },
	{ KNOB("SLUICE_OUTAGE_LIMIT", outage_limit, "60s", SL_KNOB_TIME), RANGE(0, LONGEST_TIME),
	  .help = "How long a peer may be out of reach before its operations fail." },
	{ KNOB("SLUICE_PAUSE_LIMIT", pause_limit, "auto", SL_KNOB_TIME), RANGE(0, LONGEST_TIME),
	  .help = "How long operations wait for a peer that has paused before they fail. auto is "
	          "ten times SLUICE_OUTAGE_LIMIT." },
	{ KNOB("SLUICE_STALL_WARNING", stall_warning, "30s", SL_KNOB_TIME), RANGE(0, LONGEST_TIME),
	  .help = "How long sends to a peer may stand still before a warning says why. 0 turns the "
	          "warning off." },
	{ KNOB("SLUICE_CLOSE_TIMEOUT", close_timeout, "auto", SL_KNOB_TIME), RANGE(0, LONGEST_TIME),
	  .help = "How long closing an endpoint waits for accepted sends to be delivered. auto is "
	          "10s; under MPICH and MVAPICH it also waits for any receiver that lives and is "
	          "not closing." },
};

const size_t sl_knob_count = SL_COUNT(sl_knobs);
_Static_assert(SL_COUNT(sl_knobs) <= SL_KNOBS_MAX, "each knob has an origin");

bool sl_config_describe(const struct sl_config *config, size_t index, struct sl_knob_info *info)
{
	if (index >= SL_COUNT(sl_knobs))
		return false;
	sl_knob_describe(&sl_knobs[index], config, info);
	return true;
}

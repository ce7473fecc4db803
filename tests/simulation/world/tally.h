/* tally.h: the awkward events and protocol states that a series of runs has to reach. */
#ifndef SIM_TALLY_H
#define SIM_TALLY_H

#define SIM_FABRIC_TALLIES(X)         \
	X(write_torn)                 \
	X(acknowledged_before_placed) \
	X(write_overtaken)            \
	X(read_overtaken)             \
	X(rail_overtaken)             \
	X(completion_late)            \
	X(receiver_not_ready)         \
	X(packet_lost)                \
	X(acknowledgement_lost)       \
	X(retries_exceeded)           \
	X(flushed_after_delivery)     \
	X(send_queue_full)            \
	X(completion_queue_full)      \
	X(access_refused)             \
	X(datagram_lost)              \
	X(datagram_repeated)          \
	X(datagram_reordered)         \
	X(allocation_refused)         \
	X(registration_refused)       \
	X(gpu_call_refused)           \
	X(gpu_by_dmabuf)              \
	X(gpu_by_peer_memory)         \
	X(resource_refused)           \
	X(queue_pairs_exhausted)      \
	X(srq_ran_low)                \
	X(datagram_overflow)          \
	X(port_down)                  \
	X(port_mute)                  \
	X(address_changed)            \
	X(queue_pair_fatal)           \
	X(device_fatal)

#define SIM_NODE_TALLIES(X)       \
	X(shm_memory_refused)     \
	X(shm_descriptor_refused) \
	X(region_mapped)          \
	X(cross_read)             \
	X(cross_write)            \
	X(cross_copy_refused)     \
	X(shm_woken)              \
	X(oversubscribed_woken)   \
	X(socket_full)            \
	X(socket_flooded)         \
	X(listener_full)          \
	X(connection_cut_off)     \
	X(stranger_connected)     \
	X(orphan_connected)

#define SIM_NETWORK_TALLIES(X) \
	X(tcp_short_read)      \
	X(tcp_short_write)     \
	X(tcp_reset)           \
	X(tcp_stalled)         \
	X(tcp_timed_out)       \
	X(tcp_call_unanswered) \
	X(every_rail_lost)

#define SIM_WORKLOAD_TALLIES(X)  \
	X(shm_alone)             \
	X(shm_and_verbs)         \
	X(shm_message)           \
	X(shm_pipeline)          \
	X(shm_access_allocated)  \
	X(shm_access_registered) \
	X(shm_peer_killed)       \
	X(shm_peer_stopped)      \
	X(shm_closed_in_flight)  \
	X(shm_connect_refused)   \
	X(marathon_on_shm)       \
	X(marathon_on_verbs)     \
	X(marathon_on_datagrams) \
	X(marathon_round_robin)  \
	X(open_refused)          \
	X(call_refused)          \
	X(simultaneous_connect)  \
	X(every_credit_backed)   \
	X(last_credit_spent)     \
	X(sequence_wrapped)      \
	X(short_header_seen)     \
	X(flag_lookalike)        \
	X(flood)                 \
	X(sender_throttled)      \
	X(last_wanted_first)     \
	X(truncated_eager)       \
	X(truncated_rendezvous)  \
	X(cancel_won)            \
	X(cancel_lost)           \
	X(send_delivered)        \
	X(send_matched)          \
	X(probed)                \
	X(claimed)               \
	X(multi_receive)         \
	X(packed)                \
	X(gpu_window)            \
	X(scattered)             \
	X(unmapped_buffer)       \
	X(sender_away)           \
	X(target_away)           \
	X(closed_in_flight)      \
	X(went_silent)           \
	X(peer_killed)           \
	X(killed_while_paused)   \
	X(peer_stopped)          \
	X(death_reported)        \
	X(napped)                \
	X(wait_shown)            \
	X(peer_rested)           \
	X(eviction_refused)      \
	X(slept)                 \
	X(paused)                \
	X(bit_flip_caught)       \
	X(put)                   \
	X(put_with_data)         \
	X(get)                   \
	X(atomic)                \
	X(fenced)                \
	X(bad_access)

#define SIM_TALLIES(X) \
	SIM_FABRIC_TALLIES(X) SIM_NODE_TALLIES(X) SIM_NETWORK_TALLIES(X) SIM_WORKLOAD_TALLIES(X)

struct sim_tallies {
#define SIM_TALLY_FIELD(name) unsigned long long name;
	SIM_TALLIES(SIM_TALLY_FIELD)
#undef SIM_TALLY_FIELD
};

#endif

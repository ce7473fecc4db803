/* credit.h: who may send. No I/O.
 *
 * Every packet but a credit update spends one channel credit or one ring slot, and its sequence
 * number is the sum of all spent before it. Packets are consumed in that order, so one pair of
 * counts, the ack, both returns credits and slots and acknowledges packets.
 *
 * Invariant, for credits and for slots, in wrapping 16-bit arithmetic:
 *   returned <= the peer's reported <= the peer's consumed <= spent <= returned + limit
 * and 1 <= the peer's threshold <= limit, so a sender that has run out is always owed an update.
 *
 * A packet's ack is fixed when it is numbered, so acks rise with sequence numbers. Updates pass
 * packets and packets pass updates, for any length of time, after which 16 bits cannot tell an old
 * ack from a new one. So a head is believed only if no later one has been: `taken` and `heard` say
 * so, and do not wrap. What is believed is then within one window of `returned`.
 */
#ifndef SL_CREDIT_CREDIT_H
#define SL_CREDIT_CREDIT_H

#include "wire/packet.h"

struct sl_credits {
	union sl_counts spent, returned, limit;        /* as a sender */
	union sl_counts consumed, reported, threshold; /* as a receiver */
	uint64_t taken;                                /* packets consumed */
	uint64_t heard; /* packets numbered before the latest update that was believed */
};

/* Every connection crosses the wrap within its first packets, so the wrap is always under test. */
#define SL_COUNTS_START ((union sl_counts){ .credits = 0xfff8, .slots = 0xfff8 })

static inline void sl_credits_init(struct sl_credits *credits)
{
	credits->spent = credits->returned = SL_COUNTS_START;
	credits->consumed = credits->reported = SL_COUNTS_START;
	credits->limit.both = 0;
	credits->taken = credits->heard = 0;
	credits->threshold = (union sl_counts){ .credits = 1, .slots = 1 };
}

static inline uint16_t sl_credits_threshold(unsigned limit)
{
	return (uint16_t)((limit + 1) / 2);
}

SL_INLINE uint16_t sl_counts_sequence(union sl_counts counts)
{
	return (uint16_t)(counts.credits + counts.slots);
}

/* Stores the whole word, of which `slots` is the upper half. After a store to a half, a load of the
 * whole would wait for every earlier store, and so for the ring's cache line. */
SL_INLINE void sl_counts_add_slot(union sl_counts *counts)
{
	counts->both += UINT32_C(1) << 16;
}

SL_INLINE bool sl_sequence_before(uint16_t first, uint16_t second)
{
	return (int16_t)(first - second) < 0;
}

SL_INLINE bool sl_credits_have_credit(const struct sl_credits *credits)
{
	return (uint16_t)(credits->spent.credits - credits->returned.credits) <
	       credits->limit.credits;
}

SL_INLINE bool sl_credits_have_slot(const struct sl_credits *credits)
{
	return (uint16_t)(credits->spent.slots - credits->returned.slots) < credits->limit.slots;
}

static inline bool sl_credits_all_returned(const struct sl_credits *credits)
{
	return credits->spent.both == credits->returned.both;
}

/* Whether the head of the next packet to be consumed is older than an update that was believed. */
SL_INLINE bool sl_credits_superseded(const struct sl_credits *credits)
{
	return credits->taken < credits->heard;
}

/* Whether to believe an update that left after `packets_before` packets. */
static inline bool sl_credits_hear(struct sl_credits *credits, uint64_t packets_before)
{
	if (packets_before < credits->taken)
		return false;
	credits->heard = packets_before;
	return true;
}

/* Takes an ack, and returns false if the peer cannot have sent it. One from a handshake, or from a
 * packet that is read again, may be stale, and changes nothing. */
SL_INLINE bool sl_credits_return(struct sl_credits *credits, union sl_counts ack)
{
	uint16_t new_credits = ack.credits - credits->returned.credits;
	uint16_t new_slots = ack.slots - credits->returned.slots;

	if (sl_likely(new_credits <=
	                      (uint16_t)(credits->spent.credits - credits->returned.credits) &&
	              new_slots <= (uint16_t)(credits->spent.slots - credits->returned.slots))) {
		credits->returned = ack;
		return true;
	}
	return (int16_t)new_credits <= 0 && (int16_t)new_slots <= 0;
}

/* The ack for a head that is about to leave. */
SL_INLINE union sl_counts sl_credits_report(struct sl_credits *credits)
{
	return credits->reported = credits->consumed;
}

static inline bool sl_credits_owed(const struct sl_credits *credits)
{
	return credits->consumed.both != credits->reported.both;
}

/* Each counts a packet as consumed, and returns whether enough is owed for an update. */
SL_INLINE bool sl_credits_consume_credit(struct sl_credits *credits)
{
	credits->taken++;
	return (uint16_t)(++credits->consumed.credits - credits->reported.credits) >=
	       credits->threshold.credits;
}

SL_INLINE bool sl_credits_consume_slot(struct sl_credits *credits)
{
	credits->taken++;
	sl_counts_add_slot(&credits->consumed);
	return (uint16_t)(credits->consumed.slots - credits->reported.slots) >=
	       credits->threshold.slots;
}

#endif

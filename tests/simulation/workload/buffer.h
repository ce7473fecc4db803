/* buffer.h: the applications' memory. It is laid out alike in every run of a seed, and is never
 * reused within one, so that a stray or late write stays to be found. */
#ifndef SIM_BUFFER_H
#define SIM_BUFFER_H

#include "sluice.h"
#include "world/world.h"

/* Pieces with gaps around them. Outside a transfer, every byte of both is blank. */
struct sim_buffer {
	struct iovec *iov;
	size_t count, length;
	uint8_t *span;
	size_t span_length;
	bool lent; /* Sluice may still use it */
	struct sim_buffer *next;
	uint8_t *on_gpu; /* `span` there, or NULL */
};

/* Frees all that the last run took. */
void sim_memory_reset(void);
/* Zeroed, and aligned to 8 bytes. */
void *sim_memory(size_t size);
bool sim_is_user_memory(uint64_t address);

/* Returns bytes that are random or, if `tricky`, made to look like a ring's flags. */
uint8_t *sim_payload(size_t length, bool tricky);

/* A lent buffer of up to `pieces` pieces, which holds `content` unless that is NULL. */
struct sim_buffer *sim_buffer_new(size_t length, size_t pieces, const uint8_t *content);
/* Writes its pieces as Sluice is to have them, and returns the flags for that. With `may_be_gpu`,
 * they are now and then a GPU's. */
uint32_t sim_buffer_lend(struct sim_buffer *buffer, bool may_be_gpu, struct iovec *iov);
/* A packer over all of the buffer, which demands each byte once, in order, and while it is lent. */
struct sluice_packer *sim_buffer_packer(struct sim_buffer *buffer);
/* Returns a copy of the bytes from `offset` on, and blanks them. */
uint8_t *sim_buffer_take(struct sim_buffer *buffer, size_t offset, size_t length);
/* Blanks all pieces and takes the buffer back. */
void sim_buffer_wipe(struct sim_buffer *buffer);
/* Fails the run unless every buffer that was taken back is blank. */
void sim_check_buffers(void);

#endif

/* share.h: what lets a peer or an adapter reach a GPU's memory, and an endpoint's cache of it.
 *
 * Invariant: a share serves only the allocation with its id. Addresses are used again, and ids are
 * not, so nothing has to be told of a free.
 */
#ifndef SL_GPU_SHARE_H
#define SL_GPU_SHARE_H

#include "gpu/gpu.h"
#include "memory/mappings.h"
#include "wire/gpu.h"

/* A range that is registered with the adapters. */
struct sl_gpu_registration {
	struct sl_keys *keys; /* NULL if it is not */
	int dmabuf;           /* or -1; a resume needs it again */
};

/* These two say whether it worked, and otherwise leave the cause in `why`. The memory is plain. */
bool sl_gpu_describe(const struct sl_env *env, const struct sl_gpu_memory *memory,
                     struct sl_wire_gpu *offer, const char **why);
/* By a dmabuf, or else through the peer-memory module. */
bool sl_gpu_register(const struct sl_env *env, struct sl_domain *adapters,
                     const struct sl_gpu_memory *memory, struct sl_extent range, unsigned access,
                     struct sl_gpu_registration *registration, const char **why);
void sl_gpu_deregister(const struct sl_env *env, struct sl_domain *adapters,
                       struct sl_gpu_registration *registration);

enum sl_gpu_share_kind {
	SL_GPU_OFFER,
	SL_GPU_MAPPING,
	SL_GPU_REGISTRATION
};

/* What a share is for. Another serves too if it has more of the range and of the access. */
struct sl_gpu_need {
	enum sl_gpu_share_kind kind;
	struct sl_gpu_site *site;
	uint64_t process, id;
	struct sl_extent range; /* in that process */
	unsigned access;
};

struct sl_gpu_share {
	struct sl_list node;
	struct sl_gpu_need need;
	uint32_t holds;
	uint32_t peer; /* the last that a mapping was for */
	uint32_t refusals;
	bool made; /* a refusal is kept too, so that it is seldom paid for again */
	union {
		struct sl_wire_gpu offer;
		uint8_t *mapping; /* of the allocation's first byte */
		struct sl_gpu_registration registration;
	};
};

/* Each returns a share that is held until it is released, or NULL: then stage the bytes. */
struct sl_gpu_share *sl_gpu_share_offer(struct sl_gpu *gpu, struct sl_gpu_site *site,
                                        const struct sl_gpu_memory *memory);
struct sl_gpu_share *sl_gpu_share_map(struct sl_gpu *gpu, struct sl_gpu_site *site, uint32_t peer,
                                      const struct sl_wire_gpu *offer);
struct sl_gpu_share *sl_gpu_share_register(struct sl_gpu *gpu, struct sl_gpu_site *site,
                                           const struct sl_gpu_memory *memory,
                                           struct sl_extent range, unsigned access);
void sl_gpu_share_release(struct sl_gpu *gpu, struct sl_gpu_share *share);

/* Drop the idle mappings of a peer that is gone, and the idle shares of a site. */
void sl_gpu_shares_forget(struct sl_gpu *gpu, uint32_t peer);
void sl_gpu_shares_leave(struct sl_gpu *gpu, const struct sl_gpu_site *site);

#endif

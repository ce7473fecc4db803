/* context.h: what the endpoints of a context share, and its service thread. */
#ifndef SL_TRANSPORT_CONTEXT_H
#define SL_TRANSPORT_CONTEXT_H

#include <pthread.h>
#include <stdatomic.h>

#include "rma/rma.h"

struct sl_service {
	int poller, eventfd;
	void *thread;
	bool started;
	_Atomic bool stopping;
};

struct sluice_context {
	struct sl_env env;
	struct sl_domains domains;
	struct sl_regcache *cache;
	struct sl_regions *regions;
	int empty_poller; /* to sleep on */
	/* Guards what follows. It is taken before any endpoint is entered. */
	pthread_mutex_t lock;
	struct sl_list endpoints;
	bool paused;
	struct sl_service service;
};

int sl_context_open(const struct sl_system *system, const char *const *settings,
                    sluice_context **opened);

/* Copies a caller's size-tagged struct into one of ours, which it may be shorter or longer than. */
int sl_read_sized(void *ours, size_t our_size, const void *theirs);

int sl_service_open(sluice_context *context);
void sl_service_close(sluice_context *context);
/* Waits up to `timeout` for an event, does the background work, and returns when more is due. */
uint64_t sl_service_step(sluice_context *context, uint64_t timeout);
/* With the context's lock held, has the service thread watch the adapters' events, or stop. */
int sl_service_watch_ports(sluice_context *context, bool on);
/* The same for an endpoint's rails. A failure is undone by turning it off. */
int sl_service_watch_rail(sluice_endpoint *endpoint, const struct sl_rail *rail, bool on);
int sl_service_watch_rails(sluice_endpoint *endpoint, bool on);

#endif

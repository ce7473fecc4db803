/* survey.h: the node's addresses, and which of them TCP listens on. */
#ifndef SL_DEVICE_TCP_SURVEY_H
#define SL_DEVICE_TCP_SURVEY_H

#include <netinet/in.h>

#include "device/tcp/calls.h"

#define SL_TCP_INTERFACES 64

/* The `chosen` ones come first, and the best of them first. */
struct sl_tcp_survey {
	unsigned count, chosen;
	struct sl_tcp_interface interfaces[SL_TCP_INTERFACES];
};

/* -ENODEV if there is nothing to listen on, with the cause and the cure in `why`. */
int sl_tcp_survey(const struct sl_env *env, struct sl_tcp_survey *survey, char *why,
                  size_t why_size);
/* How soon to try a peer's address: higher is sooner. */
int sl_tcp_closeness(const struct sl_tcp_survey *survey, const struct sl_ip *ip);
const char *sl_ip_text(const struct sl_ip *ip, char text[INET6_ADDRSTRLEN]);

#endif

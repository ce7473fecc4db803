/* info.h: the three things that sluice-info shows, each as text or as members of its JSON object.
 */
#ifndef SL_INFO_INFO_H
#define SL_INFO_INFO_H

#include "base/env.h"
#include "device/tcp/survey.h"
#include "device/verbs/survey.h"

struct sl_node {
	struct sl_env env;
	struct sl_origin origins[SL_KNOBS_MAX];
	bool knobs_valid;
	struct sl_survey survey;
	int verbs_status; /* not 0: Sluice would use no port, for this reason */
	char verbs_error[1024];
	struct sl_tcp_survey tcp;
	int tcp_status; /* the same for TCP */
	char tcp_error[1024];
};

void sl_show_devices(const struct sl_node *node, bool json);
void sl_show_knobs(const struct sl_node *node, bool json);
/* "default", "environment" or FILE:LINE, which the caller frees. */
char *sl_knob_origin(const struct sl_node *node, size_t index);
/* A distant port does too, since it is the nearest to the ranks on another socket. */
bool sl_port_serves_ranks(const struct sl_node *node, const struct sl_port_report *port);
/* Returns whether no check failed. */
bool sl_show_checks(const struct sl_node *node, bool json);

#endif

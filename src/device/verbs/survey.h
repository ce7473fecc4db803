/* survey.h: every adapter port of the machine, and what Sluice makes of it. */
#ifndef SL_DEVICE_VERBS_SURVEY_H
#define SL_DEVICE_VERBS_SURVEY_H

#include "device/topology.h"

#define SL_SURVEY_MAX 256
#define SL_REASON_SIZE 256

struct sl_port_report {
	char device[64];
	unsigned port; /* 0 for a device whose ports could not be listed */
	uint32_t vendor_id, part_id;
	const char *vendor; /* static; "unknown" if the id is */
	char firmware[64];

	/* Empty or 0 for a port that is not active. */
	const char *link; /* static: "InfiniBand", "RoCE v2" or "RoCE v1" */
	char gid[46];
	unsigned gid_index, lid, mtu; /* the MTU is in bytes */
	unsigned speed;               /* Mb/s */
	unsigned pkey, traffic_class, lanes, bonded;
	bool has_traffic_class; /* from the knob or from the system */

	uint32_t names; /* a bit for each in SLUICE_DEVICES that stands for it */
	bool admitted;  /* by SLUICE_DEVICES */
	bool infiniband;
	bool down;    /* it may come up */
	bool awaited; /* and will then be used */
	bool slow;    /* beside the others */
	unsigned max_qp;
	/* Of a port in use. */
	unsigned max_inline, connections;
	bool declares_operations, shares_receives;

	enum sl_distance distance;
	int rail;                         /* its place among the ports in use, or -1 */
	char passed_over[SL_REASON_SIZE]; /* why it is not in use, with the cure if there is one */
};

struct sl_survey {
	unsigned count;
	unsigned sharers; /* the ranks among which each adapter is divided */
	bool relaxed_ordering;
	struct sl_port_report ports[SL_SURVEY_MAX];
};

/* Chooses ports as a context would, but keeps nothing open. On failure `why` holds the cause and
 * the cure, -ENODEV means no usable port, and the survey is filled in as far as possible. */
int sl_verbs_survey(const struct sl_env *env, struct sl_survey *survey, char *why, size_t why_size);

#endif

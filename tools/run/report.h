/* report.h: one summary of a job, from the statistics files that its ranks write. */
#ifndef SL_TOOLS_REPORT_H
#define SL_TOOLS_REPORT_H

#include <stdbool.h>
#include <time.h>

struct sl_report {
	char *dir, *stem; /* the files are DIR/STEM.HOST.PID.json */
	/* Under the user's own SLUICE_STATS, files of earlier jobs are no newer than this. */
	struct timespec newest_before;
	bool scratch; /* the folder is ours, and goes when the report is out */
};

/* Before the job: sets SLUICE_STATS, unless the user has. */
void sl_report_begin(struct sl_report *report);

/* After the job: prints the summary on standard error. */
void sl_report_end(struct sl_report *report);

#endif

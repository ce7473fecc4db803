/* report.h: finds the statistics files of a job, and writes its report. */
#ifndef SL_REPORT_REPORT_H
#define SL_REPORT_REPORT_H

#include <jansson.h>
#include <stdbool.h>

struct sl_report {
	const char *json, *html; /* the files to write too, or NULL; "-" is standard output */
	char *dir, *stem;        /* the ranks' files are DIR/STEM.HOST.PID.json */
	json_t *earlier;         /* those that were there before the job, as keys */
	bool scratch;            /* the folder is ours, and goes when the report is out */
};

/* Before the job: sets SLUICE_STATS, unless the user has. */
void sl_report_begin(struct sl_report *report);
/* After it: prints the summary on standard error. */
void sl_report_end(struct sl_report *report);

/* The same for the files in a folder or under a prefix: of the job or run @id, or with NULL of the
 * last run. Returns whether all that was asked is written. */
bool sl_report_from(struct sl_report *report, const char *place, const char *id);

#endif

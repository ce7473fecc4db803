/* supervise.h: runs the launcher as a child, so that nobody can tell that we stand between. */
#ifndef SL_TOOLS_SUPERVISE_H
#define SL_TOOLS_SUPERVISE_H

#include <stdnoreturn.h>

#include "watch.h"

/* Replaces this process with @command. */
noreturn void sl_become(char *const command[]);

/* Runs @command, hands it our signals, keeps @watch going, and returns the wait status. Signals
 * stay blocked. @argv is that of main(). */
int sl_supervise(char *const command[], char *argv[], struct sl_watch *watch);

/* Ends as the child did, or returns the status to exit with. */
int sl_end_like(int status);

#endif

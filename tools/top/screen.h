/* screen.h: redraws a terminal, until q or a signal. Anything else gets one frame after another. */
#ifndef SL_TOP_SCREEN_H
#define SL_TOP_SCREEN_H

#include <stdio.h>

void sl_watch_screen(void (*draw)(FILE *file, void *argument), void *argument, int milliseconds);

#endif

/* control.h: the socket over which the two sides swap addresses, and the client gives orders. */
#ifndef SL_PERF_CONTROL_H
#define SL_PERF_CONTROL_H

#include <stdbool.h>
#include <stddef.h>

/* Each returns a connected socket, or exits with the cause. A NULL @address means all of them. */
int sl_control_accept(const char *address, const char *port);
int sl_control_connect(const char *host, const char *port);

/* These exit if the other side has gone. */
void sl_control_send(int sock, const void *data, size_t length);
void sl_control_receive(int sock, void *data, size_t length);
void sl_control_check(int sock);

#endif

/* tcp.h: the sockets on which a tool's processes meet. */
#ifndef SL_TOOLS_TCP_H
#define SL_TOOLS_TCP_H

/* Each exits if the name cannot be resolved, and otherwise fails with -1 and errno. A NULL @address
 * means all of this host's, and a @port of "0" any. */
int sl_tcp_listen_on(const char *address, const char *port);
int sl_tcp_connect_to(const char *host, const char *port);

#endif

/* tcp.h: the sockets on which a tool's processes meet. */
#ifndef SL_TOOLS_TCP_H
#define SL_TOOLS_TCP_H

/* Each fails with -1, errno, and the cause in *@why.
 * A NULL @address means all of this host's, and a @port of "0" any. */
int sl_tcp_listen_on(const char *address, const char *port, const char **why);
int sl_tcp_connect_to(const char *host, const char *port, const char **why);

#endif

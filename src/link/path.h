/* path.h: opening and closing a peer's paths, a role at a time. */
#ifndef SL_LINK_PATH_H
#define SL_LINK_PATH_H

#include "link/link.h"

/* Opens all or none. */
int sl_paths_open(struct sl_link *link, struct sl_peer *peer, enum sl_role role,
                  const struct sl_pair *pairs, unsigned count);
void sl_paths_describe(const struct sl_link *link, const struct sl_peer *peer, bool one_sided,
                       struct sl_handshake *ours);
int sl_paths_connect(const struct sl_link *link, struct sl_peer *peer, enum sl_role role,
                     const struct sl_handshake *theirs);
/* Closes every role, or ends the datagram lane. Posted rings end too. Afterwards nothing is
 * consumed until the next connection. */
void sl_paths_close(struct sl_link *link, struct sl_peer *peer);
/* In place of `path`, the least loaded of its role on a port that has its bit in `ports`, if any
 * is. */
struct sl_path *sl_path_on_ports(struct sl_path *path, enum sl_role role, uint32_t ports);
/* Breaks a path, for connection/ to act on. `cause` is NULL if no rail is to blame. */
SL_COLD void sl_path_fault(struct sl_link *link, struct sl_path *path, const char *cause);

#endif

/* show.h: an endpoint's board, which sluice-top reads. Nothing here can fail an operation. */
#ifndef SL_TRANSPORT_SHOW_H
#define SL_TRANSPORT_SHOW_H

#include "base/board.h"

struct sl_show {
	int fd;                /* negative if there is none */
	uint32_t tick;         /* the link's, when it was last written */
	uint32_t next_request; /* where the search for waits goes on */
	uint32_t wait_capacity;
	uint64_t mark; /* changes when anything moves */
	struct sl_board board;
	struct sl_board_wait *waits;
};

void sl_show_open(sluice_endpoint *endpoint);
void sl_show_close(sluice_endpoint *endpoint);
/* Rewrites the board and tells the ledger, if it is time. */
void sl_show_tick(sluice_endpoint *endpoint);

#endif

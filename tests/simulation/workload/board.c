/* board.c: takes the boards that ranks write, and checks what sluice-top relies on. */
#include "base/board.h"

#include "base/checksum.h"
#include "workload.h"

static int open_board(const struct sl_system *system)
{
	return system->eventfd_open(system);
}

static void check_board(SL_UNUSED const struct sl_system *system, SL_UNUSED int fd,
                        const void *data, size_t size)
{
	const struct sl_board *board = data;
	const struct sl_board_peer *peers = (const void *)(board + 1);
	const struct sl_board_wait *waits = (const void *)(peers + board->peer_count);
	unsigned counts[SL_BOARD_KINDS] = { 0 };

	sim_require(size == sl_board_size(board->peer_count, board->wait_count) &&
	                    board->checksum ==
	                            sl_crc32c(0, &board->format, size - sizeof(uint32_t)),
	            "a board is not whole");
	for (uint32_t i = 0; i < board->wait_count; i++) {
		sim_require(waits[i].kind < SL_BOARD_KINDS && waits[i].since <= board->written_at &&
		                    ++counts[waits[i].kind] <= SL_BOARD_WAITS_OF_A_KIND,
		            "a board has a wait that cannot be");
		sim_require(waits[i].who.endpoint || waits[i].kind == SL_BOARD_RECEIVE,
		            "a wait of kind %u has no peer", waits[i].kind);
		for (uint32_t other = 0; other < i; other++)
			sim_require(waits[other].request != waits[i].request,
			            "a wait is shown twice");
		sim_tally(wait_shown);
	}
}

void sim_show_boards(struct sl_system *system)
{
	system->board_open = open_board;
	system->board_write = check_board;
}

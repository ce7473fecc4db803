/* failure.c: what an adapter's errors mean, and what may cure them. */
#include "device/verbs/rail.h"

const char *sl_wc_status_text(enum ibv_wc_status status)
{
	switch (status) {
	case IBV_WC_RETRY_EXC_ERR:
		return "retries exceeded: the peer's adapter does not acknowledge; check that the "
		       "peer is alive, the cables and switches, and that the MTUs along the path "
		       "agree; on a congested fabric raise SLUICE_ACK_TIMEOUT";
	case IBV_WC_RNR_RETRY_EXC_ERR:
		return "receiver not ready: the peer had no receive buffer; set SLUICE_RNR_RETRY=7 "
		       "or raise SLUICE_SRQ_DEPTH";
	case IBV_WC_WR_FLUSH_ERR:
		return "the queue pair was flushed after an error; see the peer's messages and the "
		       "kernel's log";
	case IBV_WC_REM_ACCESS_ERR:
		return "remote access error: the peer refused an address or a key; check that its "
		       "memory stays registered until the operation completes";
	case IBV_WC_LOC_PROT_ERR:
	case IBV_WC_LOC_ACCESS_ERR:
		return "local protection error: a buffer is not registered for this use; check "
		       "that it stays mapped until its operation completes";
	case IBV_WC_LOC_LEN_ERR:
	case IBV_WC_REM_INV_REQ_ERR:
	case IBV_WC_BAD_RESP_ERR:
		return "invalid request: the two ends disagree on a length or an operation; check "
		       "that both run the same release of Sluice";
	case IBV_WC_LOC_QP_OP_ERR:
		return "local operation error: the adapter could not send; check that its network "
		       "interface is up and has a route to the peer";
	case IBV_WC_REM_OP_ERR:
		return "remote operation error: the peer's adapter failed the request; see the "
		       "kernel's log on the peer's host";
	default:
		return "the adapter reported a fatal error; see the kernel's log";
	}
}

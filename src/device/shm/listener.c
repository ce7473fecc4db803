/* listener.c: gets a handshake and our files to the peer, and to nobody else.
 *
 * Anyone can bind an abstract name, and a datagram's sender cannot learn who did. So until a lane
 * is connected, each handshake takes a connection to the peer's listening socket, where SO_PEERCRED
 * names the other end before anything is sent. A lane has one connection queued at a time, so a
 * stopped peer's backlog does not fill up.
 */
#include <errno.h>
#include <inttypes.h>
#include <string.h>

#include "device/shm/shm.h"

/* A busy peer may accept our connection, and shut it down, before we have sent on it. */
#define TRIES 4

/* A stopped process has not. */
bool sl_shm_process_ended(const struct sl_shm_lane *lane)
{
	const struct sl_shm_calls *calls = sl_shm_rail(lane->lane.rail)->calls;

	if (lane->pidfd >= 0)
		return calls->is_readable(lane->pidfd);
	return lane->pid && !calls->pid_exists(lane->pid);
}

/* The first process at the other end stays the peer; any later one is refused. */
static int identify_peer(struct sl_shm_lane *lane, int connection)
{
	const struct sl_shm_rail *shm = sl_shm_rail(lane->lane.rail);
	pid_t pid = shm->calls->peer_pid(connection);

	if (pid == -EACCES) {
		sl_error(shm->env,
		         "another user holds the socket of endpoint %016" PRIx64
		         ", and is sent nothing; if that rank still runs, start all ranks as one "
		         "user",
		         lane->endpoint);
		return -ECONNREFUSED;
	}
	if (pid < 0)
		return pid;
	if (!lane->identified) {
		int pidfd = shm->calls->open_pidfd(connection, pid);

		if (pidfd < 0 && pidfd != -ENOSYS)
			return pidfd == -ESRCH ? -ECONNREFUSED : pidfd;
		lane->identified = true;
		lane->pid = pid;
		lane->pidfd = pidfd;
	}
	return pid != lane->pid || sl_shm_process_ended(lane) ? -ECONNREFUSED : 0;
}

/* A full listener does not tell who owns it, and another user could keep it full for ever. */
static int backlog_full(struct sl_shm_lane *lane)
{
	const struct sl_env *env = sl_shm_rail(lane->lane.rail)->env;
	uint64_t now = sl_now(env);

	if (!lane->full_since)
		lane->full_since = now;
	if (lane->identified || now - lane->full_since < env->config.outage_limit)
		return -EAGAIN;
	sl_error(env,
	         "the socket of endpoint %016" PRIx64 " has taken no connection for %.1f s; "
	         "look with 'ss -xp' for a process that holds or floods it, or raise "
	         "net.core.somaxconn or SLUICE_OUTAGE_LIMIT",
	         lane->endpoint, (double)env->config.outage_limit / SL_SECOND);
	return -ECONNREFUSED;
}

static int connect_once(struct sl_shm_lane *lane, const void *data, size_t length, bool introduce)
{
	struct sl_shm_rail *shm = sl_shm_rail(lane->lane.rail);
	int status;

	sl_shm_close(shm, &lane->connection);
	lane->connection =
		shm->calls->connect((struct sl_shm_name){ lane->endpoint, SL_SHM_LISTENER });
	if (lane->connection < 0)
		return lane->connection == -EAGAIN ? backlog_full(lane) : lane->connection;
	status = identify_peer(lane, lane->connection);
	if (!status)
		status = shm->calls->send_message(lane->connection, data, length,
		                                  introduce ? &shm->files : NULL);
	if (status || lane->segment)
		sl_shm_close(shm, &lane->connection);
	return status;
}

static int send_handshake(struct sl_shm_lane *lane, const void *data, size_t length, bool introduce)
{
	struct sl_shm_rail *shm = sl_shm_rail(lane->lane.rail);
	int status = 0;

	/* The files go only to a known process, or to the one that has just connected to us. */
	if (introduce && !lane->identified)
		status = shm->accepted.connection < 0
		                 ? -ECONNREFUSED
		                 : identify_peer(lane, shm->accepted.connection);
	else if (lane->identified && sl_shm_process_ended(lane))
		status = -ECONNREFUSED;
	/* The reply may be queued at our listener, with no descriptor to accept it. */
	if (!status && lane->connection >= 0)
		status = shm->accept_error;
	if (status || (lane->connection >= 0 && !shm->calls->is_readable(lane->connection)))
		return status;
	/* Set before the peer has the files, so that it cannot clear the flag first. */
	if (introduce && !lane->has_files)
		atomic_store(&lane->inbox->has_writer, 1);
	lane->has_files |= introduce;
	for (unsigned tries = 0; tries < TRIES; tries++)
		if ((status = connect_once(lane, data, length, introduce)) != -EPIPE)
			break;
	return status;
}

/* -ECONNREFUSED if the peer is gone. A reply first fails with -EAGAIN instead: the peer's goodbye
 * may be queued here, and is read before the next try, so a clean exit is not taken for a loss. */
int sl_shm_connect_and_send(struct sl_shm_lane *lane, const void *data, size_t length,
                            bool introduce)
{
	int status;

	if (lane->refused)
		return -ECONNREFUSED;
	status = send_handshake(lane, data, length, introduce);
	lane->refused = status == -ECONNREFUSED;
	return lane->refused && introduce ? -EAGAIN : status;
}

void sl_shm_drop_accepted(struct sl_shm_rail *shm)
{
	sl_shm_close(shm, &shm->accepted.connection);
	sl_shm_close(shm, &shm->accepted.files.segment);
	sl_shm_close(shm, &shm->accepted.files.heap);
}

/* Returns the length of one message: 0 if it is of no use, and negative if there is none. Its
 * connection and files stay in `accepted` until they are dropped. */
ssize_t sl_shm_accept_and_receive(struct sl_shm_rail *shm, uint8_t data[SL_DATAGRAM_MAX])
{
	ssize_t length = 0;
	int connection = shm->calls->is_readable(shm->listen_fd)
	                         ? shm->calls->accept(shm->listen_fd)
	                         : -EAGAIN;
	int error = connection < 0 && connection != -EAGAIN ? connection : 0;

	if (error && !shm->warned_of_accept)
		sl_warn(shm->env,
		        "cannot answer a peer on this node: %s; it waits until there is a "
		        "descriptor. Raise 'ulimit -n'",
		        strerror(-error));
	shm->warned_of_accept |= error != 0;
	shm->accept_error = error;
	if (connection < 0)
		return connection;
	shm->accepted.connection = connection;
	if (shm->calls->peer_pid(connection) >= 0)
		length = shm->calls->receive_message(connection, data, SL_DATAGRAM_MAX,
		                                     &shm->accepted.files);
	if (length > 0)
		return length;
	sl_shm_drop_accepted(shm);
	return 0;
}

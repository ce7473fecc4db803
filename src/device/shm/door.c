#include "device/shm/door.h"

#include <errno.h>
#include <inttypes.h>
#include <string.h>

/* A peer that is answering other calls may take ours before we have spoken. */
#define TRIES 4

bool sl_shm_process_ended(const struct sl_shm_lane *lane)
{
	const struct sl_shm_calls *calls = sl_shm_rail(lane->lane.rail)->calls;

	if (lane->pidfd >= 0)
		return calls->is_ready(lane->pidfd);
	return lane->pid && !calls->pid_exists(lane->pid);
}

/* The first process that a lane meets is its peer for good. */
static int recognise(struct sl_shm_lane *lane, int connection)
{
	const struct sl_shm_rail *shm = sl_shm_rail(lane->lane.rail);
	pid_t pid = shm->calls->other_end(connection);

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
	if (!lane->met) {
		int pidfd = shm->calls->hold_process(connection, pid);

		if (pidfd < 0 && pidfd != -ENOSYS)
			return pidfd == -ESRCH ? -ECONNREFUSED : pidfd;
		lane->met = true;
		lane->pid = pid;
		lane->pidfd = pidfd;
	}
	return pid != lane->pid || sl_shm_process_ended(lane) ? -ECONNREFUSED : 0;
}

/* A full door does not say whose it is, and a stranger can keep it so. */
static int wait_outside(struct sl_shm_lane *lane)
{
	const struct sl_env *env = sl_shm_rail(lane->lane.rail)->env;
	uint64_t now = sl_now(env);

	if (!lane->shut_out_since)
		lane->shut_out_since = now;
	if (lane->met || now - lane->shut_out_since < env->config.outage_limit)
		return -EAGAIN;
	sl_error(env,
	         "the socket of endpoint %016" PRIx64 " has taken no connection for %.1f s; "
	         "look with 'ss -xp' for a process that holds or floods it, or raise "
	         "net.core.somaxconn or SLUICE_OUTAGE_LIMIT",
	         lane->endpoint, (double)env->config.outage_limit / SL_SECOND);
	return -ECONNREFUSED;
}

static int visit(struct sl_shm_lane *lane, const void *data, size_t length, bool introduce)
{
	struct sl_shm_rail *shm = sl_shm_rail(lane->lane.rail);
	int status;

	sl_shm_close(shm, &lane->call);
	lane->call = shm->calls->call((struct sl_shm_name){ lane->endpoint, SL_SHM_DOOR });
	if (lane->call < 0)
		return lane->call == -EAGAIN ? wait_outside(lane) : lane->call;
	status = recognise(lane, lane->call);
	if (!status)
		status = shm->calls->tell(lane->call, data, length, introduce ? &shm->files : NULL);
	if (status || lane->segment)
		sl_shm_close(shm, &lane->call);
	return status;
}

static int deliver(struct sl_shm_lane *lane, const void *data, size_t length, bool introduce)
{
	struct sl_shm_rail *shm = sl_shm_rail(lane->lane.rail);
	int status = 0;

	/* The files go in answer to a call, and only to the process that made it. */
	if (introduce && !lane->met)
		status = shm->introduced.connection < 0
		                 ? -ECONNREFUSED
		                 : recognise(lane, shm->introduced.connection);
	else if (lane->met && sl_shm_process_ended(lane))
		status = -ECONNREFUSED;
	/* The answer could not be taken. */
	if (!status && lane->call >= 0)
		status = shm->door_error;
	if (status || (lane->call >= 0 && !shm->calls->is_ready(lane->call)))
		return status;
	/* Before the peer can have the files, so that its own mark comes later. */
	if (introduce && !lane->invited)
		atomic_store(&lane->inbox->has_writer, 1);
	lane->invited |= introduce;
	for (unsigned tries = 0; tries < TRIES; tries++)
		if ((status = visit(lane, data, length, introduce)) != -EPIPE)
			break;
	return status;
}

/* A caller that has closed may have left its farewell behind its call. That is read before the
 * next try, so a clean exit is not taken for a loss. */
int sl_door_send(struct sl_shm_lane *lane, const void *data, size_t length, bool introduce)
{
	int status;

	if (lane->refused)
		return -ECONNREFUSED;
	status = deliver(lane, data, length, introduce);
	lane->refused = status == -ECONNREFUSED;
	return lane->refused && introduce ? -EAGAIN : status;
}

void sl_door_forget(struct sl_shm_rail *shm)
{
	sl_shm_close(shm, &shm->introduced.connection);
	sl_shm_close(shm, &shm->introduced.files.segment);
	sl_shm_close(shm, &shm->introduced.files.heap);
}

ssize_t sl_door_receive(struct sl_shm_rail *shm, uint8_t data[SL_DATAGRAM_MAX])
{
	ssize_t length = 0;
	int connection =
		shm->calls->is_ready(shm->door_fd) ? shm->calls->answer(shm->door_fd) : -EAGAIN;
	int error = connection < 0 && connection != -EAGAIN ? connection : 0;

	if (error && !shm->told_of_door)
		sl_warn(shm->env,
		        "cannot answer a peer on this node: %s; it waits until there is a "
		        "descriptor. Raise 'ulimit -n'",
		        strerror(-error));
	shm->told_of_door |= error != 0;
	shm->door_error = error;
	if (connection < 0)
		return connection;
	shm->introduced.connection = connection;
	if (shm->calls->other_end(connection) >= 0)
		length =
			shm->calls->hear(connection, data, SL_DATAGRAM_MAX, &shm->introduced.files);
	if (length > 0)
		return length;
	sl_door_forget(shm);
	return 0;
}

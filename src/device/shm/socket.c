/* socket.c: the device's datagrams, on Unix sockets with abstract names. */
#include <errno.h>

#include "device/shm/shm.h"

static int open_named(const struct sl_shm_rail *shm, uint64_t endpoint, enum sl_shm_role role)
{
	return shm->calls->open_socket(&(struct sl_shm_name){ endpoint, role });
}

int sl_shm_open_sockets(struct sl_shm_rail *shm, uint64_t endpoint)
{
	shm->accepted.connection = -1;
	shm->accepted.files = (struct sl_shm_files){ -1, -1 };
	shm->rail.control_fd = open_named(shm, endpoint, SL_SHM_CONTROL);
	shm->rail.wake_fd = open_named(shm, endpoint, SL_SHM_WAKE);
	shm->listen_fd = open_named(shm, endpoint, SL_SHM_LISTENER);
	shm->send_fd = shm->calls->open_socket(NULL);
	return SL_MIN(SL_MIN(0, SL_MIN(shm->send_fd, shm->listen_fd)),
	              SL_MIN(shm->rail.control_fd, shm->rail.wake_fd));
}

void sl_shm_close_sockets(struct sl_shm_rail *shm)
{
	sl_shm_drop_accepted(shm);
	if (shm->listen_fd >= 0)
		shm->calls->stop_listening(shm->listen_fd);
	sl_shm_close(shm, &shm->listen_fd);
	sl_shm_close(shm, &shm->rail.control_fd);
	sl_shm_close(shm, &shm->rail.wake_fd);
	sl_shm_close(shm, &shm->send_fd);
}

int sl_shm_transmit(struct sl_shm_rail *shm, struct sl_shm_name to, const void *data, size_t length)
{
	int status = shm->calls->send_datagram(shm->send_fd, to, data, length), fresh;

	if (status != -EAGAIN)
		return status;
	/* Datagrams that a stopped peer has not read count against the socket that sent them. */
	fresh = shm->calls->open_socket(NULL);
	if (fresh < 0)
		return -EAGAIN;
	sl_shm_close(shm, &shm->send_fd);
	shm->send_fd = fresh;
	return shm->calls->send_datagram(fresh, to, data, length);
}

static struct sl_shm_lane *lane_to(const struct sl_shm_rail *shm, uint64_t endpoint)
{
	for (uint32_t number = 0; number < shm->lane_end; number++)
		if (shm->lanes[number] && shm->lanes[number]->endpoint == endpoint)
			return shm->lanes[number];
	return NULL;
}

int sl_shm_send_datagram(struct sl_rail *rail, const struct sl_route *to, const void *data,
                         size_t length, unsigned flags)
{
	bool introduce = flags & SL_SEND_INTRODUCES;
	struct sl_shm_rail *shm = sl_shm_rail(rail);
	struct sl_shm_name control = { to->endpoint, SL_SHM_CONTROL };
	struct sl_shm_lane *lane = lane_to(shm, to->endpoint);
	int status;

	if (!lane || (lane->segment && !introduce))
		return sl_shm_transmit(shm, control, data, length);
	status = sl_shm_connect_and_send(lane, data, length, introduce);
	/* The peer polls only its control socket. If that is full, it is readable already. */
	if (!status)
		sl_shm_transmit(shm, control, NULL, 0);
	return status;
}

/* Takes at most one from each socket, so that the caller's bound is the only one, and a flood of
 * connections does not starve the datagrams. */
size_t sl_shm_receive_datagram(struct sl_rail *rail, uint8_t data[SL_DATAGRAM_MAX])
{
	struct sl_shm_rail *shm = sl_shm_rail(rail);
	ssize_t accepted, length;

	sl_shm_drop_accepted(shm);
	accepted = sl_shm_accept_and_receive(shm, data);
	if (accepted > 0)
		return (size_t)accepted;
	length = shm->calls->receive_datagram(rail->control_fd, data, SL_DATAGRAM_MAX);
	if (length > 0)
		return (size_t)length;
	data[0] = 0;
	return !accepted || !length;
}

/* Checks both the process and its socket: a forked child keeps the socket, and exec closes it. */
int sl_shm_check_peer(struct sl_lane *lane)
{
	const struct sl_shm_rail *shm = sl_shm_rail(lane->rail);
	const struct sl_shm_lane *peer = sl_shm_lane(lane);
	bool alive = !sl_shm_process_ended(peer) &&
	             shm->calls->name_is_taken(shm->send_fd,
	                                       (struct sl_shm_name){ peer->endpoint, SL_SHM_WAKE });

	return atomic_load(&peer->segment->closed) ? -EPIPE : alive ? 0 : -ECONNRESET;
}

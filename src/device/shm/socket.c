#include "device/shm/socket.h"

#include <errno.h>
#include <inttypes.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/un.h>
#include <unistd.h>

struct name {
	struct sockaddr_un address;
	socklen_t length;
};

union ancillary {
	struct cmsghdr alignment;
	char bytes[CMSG_SPACE(2 * sizeof(int)) + CMSG_SPACE(sizeof(struct ucred))];
};

static struct name name_of(uint64_t endpoint, const char *role)
{
	struct name name = { .address.sun_family = AF_UNIX };
	int length = snprintf(name.address.sun_path + 1, sizeof(name.address.sun_path) - 1,
	                      "sluice-%016" PRIx64 "-%s", endpoint, role);

	name.length = (socklen_t)(offsetof(struct sockaddr_un, sun_path) + 1 + (size_t)length);
	return name;
}

static int open_socket(void)
{
	int fd = socket(AF_UNIX, SOCK_DGRAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);

	return fd < 0 ? -errno : fd;
}

static int listen_as(uint64_t endpoint, const char *role)
{
	struct name name = name_of(endpoint, role);
	int fd = open_socket(), on = 1, error;

	if (fd < 0 || (!setsockopt(fd, SOL_SOCKET, SO_PASSCRED, &on, sizeof(on)) &&
	               !bind(fd, (struct sockaddr *)&name.address, name.length)))
		return fd;
	error = errno;
	close(fd);
	return -error;
}

static void close_fd(int *fd)
{
	if (*fd >= 0)
		close(*fd);
	*fd = -1;
}

static void forget_introduction(struct sl_shm_rail *shm)
{
	close_fd(&shm->introduced.segment_fd);
	close_fd(&shm->introduced.heap_fd);
}

int sl_shm_open_sockets(struct sl_shm_rail *shm, uint64_t endpoint)
{
	shm->introduced.segment_fd = shm->introduced.heap_fd = -1;
	shm->rail.control_fd = listen_as(endpoint, "control");
	shm->rail.wake_fd = listen_as(endpoint, "wake");
	shm->send_fd = open_socket();
	return SL_MIN(0, SL_MIN(shm->send_fd, SL_MIN(shm->rail.control_fd, shm->rail.wake_fd)));
}

void sl_shm_close_sockets(struct sl_shm_rail *shm)
{
	forget_introduction(shm);
	close_fd(&shm->rail.control_fd);
	close_fd(&shm->rail.wake_fd);
	close_fd(&shm->send_fd);
}

static int transmit(struct sl_shm_rail *shm, struct name name, struct msghdr message)
{
	int fresh;

	message.msg_name = &name.address;
	message.msg_namelen = name.length;
	if (sendmsg(shm->send_fd, &message, MSG_NOSIGNAL) >= 0)
		return 0;
	if (errno != EAGAIN)
		return -errno;
	/* Datagrams that a stopped peer has not read count against the socket that sent them. */
	fresh = open_socket();
	if (fresh < 0)
		return -EAGAIN;
	close(shm->send_fd);
	shm->send_fd = fresh;
	return sendmsg(fresh, &message, MSG_NOSIGNAL) < 0 ? -errno : 0;
}

int sl_shm_send_datagram(struct sl_rail *rail, const struct sl_route *to, const void *data,
                         size_t length, bool introduce)
{
	struct sl_shm_rail *shm = sl_shm_rail(rail);
	struct iovec iov = { (void *)data, length };
	struct msghdr message = { .msg_iov = &iov, .msg_iovlen = 1 };
	union ancillary ancillary = { 0 };

	if (introduce) {
		int files[] = { shm->segment_fd, shm->heap_fd };

		ancillary.alignment.cmsg_level = SOL_SOCKET;
		ancillary.alignment.cmsg_type = SCM_RIGHTS;
		ancillary.alignment.cmsg_len = CMSG_LEN(sizeof(files));
		memcpy(ancillary.bytes + CMSG_LEN(0), files, sizeof(files));
		message.msg_control = &ancillary;
		message.msg_controllen = CMSG_SPACE(sizeof(files));
	}
	return transmit(shm, name_of(to->endpoint, "control"), message);
}

static void keep_files(struct sl_shm_rail *shm, struct cmsghdr *part)
{
	for (size_t i = 0; i < (part->cmsg_len - CMSG_LEN(0)) / sizeof(int); i++) {
		int fd;

		memcpy(&fd, CMSG_DATA(part) + i * sizeof(fd), sizeof(fd));
		if (shm->introduced.segment_fd < 0)
			shm->introduced.segment_fd = fd;
		else if (shm->introduced.heap_fd < 0)
			shm->introduced.heap_fd = fd;
		else
			close(fd);
	}
}

/* Keeps what came with a datagram, and returns whether our own user sent it. */
static bool inspect(struct sl_shm_rail *shm, struct msghdr *message)
{
	struct ucred sender = { .uid = (uid_t)-1 };

	for (struct cmsghdr *part = CMSG_FIRSTHDR(message); part;
	     part = CMSG_NXTHDR(message, part)) {
		if (part->cmsg_type == SCM_CREDENTIALS)
			memcpy(&sender, CMSG_DATA(part), sizeof(sender));
		else if (part->cmsg_type == SCM_RIGHTS)
			keep_files(shm, part);
	}
	shm->introduced.pid = sender.pid;
	return sender.uid == getuid();
}

size_t sl_shm_receive_datagram(struct sl_rail *rail, uint8_t data[SL_DATAGRAM_MAX])
{
	struct sl_shm_rail *shm = sl_shm_rail(rail);

	for (;;) {
		union ancillary ancillary;
		struct iovec iov = { .iov_len = SL_DATAGRAM_MAX };
		struct msghdr message = { .msg_iov = &iov,
			                  .msg_iovlen = 1,
			                  .msg_control = &ancillary,
			                  .msg_controllen = sizeof(ancillary) };
		ssize_t length;

		iov.iov_base = data;
		forget_introduction(shm);
		length = recvmsg(rail->control_fd, &message, MSG_CMSG_CLOEXEC);
		if (length < 0)
			return 0;
		if (inspect(shm, &message) && length)
			return (size_t)length;
	}
}

void sl_shm_arm(struct sl_rail *rail)
{
	char byte;

	while (recv(rail->wake_fd, &byte, 1, 0) >= 0)
		;
	atomic_store(&sl_shm_rail(rail)->segment->sleeping, 1);
	atomic_thread_fence(memory_order_seq_cst);
}

void sl_shm_wake(struct sl_lane *lane)
{
	struct sl_shm_lane *peer = sl_shm_lane(lane);

	/* The flag stays for the sleeper to clear: were we stopped between clearing it and sending,
	 * no other sender would wake the peer. A full socket is readable already. */
	transmit(sl_shm_rail(lane->rail), name_of(peer->endpoint, "wake"), (struct msghdr){ 0 });
}

bool sl_shm_peer_alive(struct sl_lane *lane)
{
	struct sl_shm_lane *peer = sl_shm_lane(lane);
	struct name name = name_of(peer->endpoint, "control");
	int fd = sl_shm_rail(lane->rail)->send_fd;

	/* A forked child keeps the socket, and a zombie keeps the pid, so ask about both. */
	if (peer->pid && kill(peer->pid, 0) && errno == ESRCH)
		return false;
	return !connect(fd, (struct sockaddr *)&name.address, name.length) || errno != ECONNREFUSED;
}

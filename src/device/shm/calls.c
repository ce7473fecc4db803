/* calls.c: shared memory's table of system calls, filled in for Linux. */
#include "device/shm/calls.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/socket.h"

/* The headers may be older than the kernel. */
#if !defined(SO_PEERPIDFD) && (defined(__x86_64__) || defined(__aarch64__))
#define SO_PEERPIDFD 77
#endif
#ifndef SYS_pidfd_open
#define SYS_pidfd_open 434
#endif

/* Room for a connection from each peer that an endpoint can have. */
#define LISTEN_BACKLOG 4096

static long or_errno(long result)
{
	return result < 0 ? -errno : result;
}

/* Returns `fd`, or closes it and returns the error of the call that failed. */
static int keep_if(bool ready, int fd)
{
	int error = errno;

	if (ready)
		return fd;
	close(fd);
	return -error;
}

/* Files. */

static int create_file(const char *name)
{
	int fd = memfd_create(name, MFD_CLOEXEC | MFD_ALLOW_SEALING);

	if (fd < 0)
		return -errno;
	return keep_if(!fchmod(fd, S_IRUSR | S_IWUSR) && !fcntl(fd, F_ADD_SEALS, F_SEAL_SHRINK),
	               fd);
}

static int resize_file(int fd, size_t size)
{
	struct rlimit limit;

	if (!getrlimit(RLIMIT_FSIZE, &limit) && limit.rlim_cur < size)
		return -EFBIG;
	return (int)or_errno(ftruncate(fd, (off_t)size));
}

static int file_size(int fd, size_t *size)
{
	int seals = fcntl(fd, F_GET_SEALS);
	struct stat file;

	if (seals < 0 || !(seals & F_SEAL_SHRINK))
		return -EPROTO;
	if (fstat(fd, &file))
		return -errno;
	*size = (size_t)file.st_size;
	return 0;
}

static int allocate_pages(int fd, uint64_t offset, size_t length)
{
	int error;

	do
		error = posix_fallocate(fd, (off_t)offset, (off_t)length);
	while (error == EINTR);
	return -error;
}

static void punch_hole(int fd, uint64_t offset, size_t length)
{
	fallocate(fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, (off_t)offset, (off_t)length);
}

static int mapped(void *result, void **base)
{
	if (result == MAP_FAILED)
		return -errno;
	*base = result;
	return 0;
}

static int map(int fd, uint64_t offset, size_t length, bool writable, void **base)
{
	return mapped(mmap(NULL, length, PROT_READ | (writable ? PROT_WRITE : 0), MAP_SHARED, fd,
	                   (off_t)offset),
	              base);
}

/* The address lies in the second quarter of the space below the stack: above the program and its
 * heap, and below where the kernel puts mappings. */
static int map_cookie(uint64_t random, void **base)
{
	uintptr_t quarter = (uintptr_t)__builtin_frame_address(0) / 4;
	uintptr_t page = (uintptr_t)sysconf(_SC_PAGESIZE);
	int status = mapped(mmap((void *)((quarter + random % quarter) / page * page), page,
	                         PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0),
	                    base);

	if (!status)
		madvise(*base, page, MADV_DONTFORK);
	return status;
}

/* Sockets, with abstract names. */

static socklen_t address_of(struct sl_shm_name name, struct sockaddr_un *address)
{
	static const char *const roles[SL_SHM_ROLES] = { "control", "wake", "listener" };
	char text[40];

	snprintf(text, sizeof(text), "sluice-%016" PRIx64 "-%s", name.endpoint, roles[name.role]);
	return sl_abstract_address(text, address);
}

static int new_socket(int type)
{
	return (int)or_errno(socket(AF_UNIX, type | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
}

static int connect_to(int fd, struct sl_shm_name name)
{
	struct sockaddr_un address;

	return connect(fd, (struct sockaddr *)&address, address_of(name, &address));
}

static int open_socket(const struct sl_shm_name *name)
{
	bool listener = name && name->role == SL_SHM_LISTENER;
	int fd = new_socket(listener ? SOCK_SEQPACKET : SOCK_DGRAM), on = 1;
	struct sockaddr_un address;

	if (fd < 0 || !name)
		return fd;
	return keep_if(
		(listener || !setsockopt(fd, SOL_SOCKET, SO_PASSCRED, &on, sizeof(on))) &&
			!bind(fd, (struct sockaddr *)&address, address_of(*name, &address)) &&
			(!listener || !listen(fd, LISTEN_BACKLOG)),
		fd);
}

static int send_datagram(int fd, struct sl_shm_name to, const void *data, size_t length)
{
	struct sockaddr_un address;
	socklen_t size = address_of(to, &address);

	return sendto(fd, data, length, MSG_NOSIGNAL, (struct sockaddr *)&address, size) < 0
	               ? -errno
	               : 0;
}

union ancillary {
	struct cmsghdr header;
	char credentials[CMSG_SPACE(sizeof(struct ucred))];
	char files[CMSG_SPACE(sizeof(struct sl_shm_files))];
};

/* There is room for `extra` alone, so the kernel drops whatever else was sent along. */
static ssize_t receive(int fd, void *data, size_t size, int type, void *extra, size_t extra_size)
{
	union ancillary ancillary = { 0 };
	struct iovec iov = { data, size };
	struct msghdr message = { .msg_iov = &iov,
		                  .msg_iovlen = 1,
		                  .msg_control = &ancillary,
		                  .msg_controllen = CMSG_LEN(extra_size) };
	ssize_t length = or_errno(recvmsg(fd, &message, MSG_CMSG_CLOEXEC | MSG_DONTWAIT));

	if (length >= 0 && ancillary.header.cmsg_type == type)
		memcpy(extra, ancillary.files + CMSG_LEN(0),
		       SL_MIN(extra_size, ancillary.header.cmsg_len - CMSG_LEN(0)));
	return length;
}

static ssize_t receive_datagram(int fd, void *data, size_t size)
{
	struct ucred sender = { .uid = (uid_t)-1 };
	ssize_t length = receive(fd, data, size, SCM_CREDENTIALS, &sender, sizeof(sender));

	return length > 0 && sender.uid != getuid() ? 0 : length;
}

static bool name_is_taken(int fd, struct sl_shm_name name)
{
	return !connect_to(fd, name) || errno != ECONNREFUSED;
}

static int open_connection(struct sl_shm_name listener)
{
	int fd = new_socket(SOCK_SEQPACKET);

	return fd < 0 ? fd : keep_if(!connect_to(fd, listener), fd);
}

static int accept_connection(int listener)
{
	int fd = (int)or_errno(accept4(listener, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC));

	if (fd >= 0)
		shutdown(fd, SHUT_RDWR);
	return fd;
}

static void stop_listening(int listener)
{
	shutdown(listener, SHUT_RDWR);
	for (int queued = 0, fd;
	     queued <= LISTEN_BACKLOG && (fd = accept_connection(listener)) >= 0; queued++)
		close(fd);
}

static int send_message(int connection, const void *data, size_t length,
                        const struct sl_shm_files *files)
{
	union ancillary ancillary = { .files = { 0 } };
	struct iovec iov = { (void *)data, length };
	struct msghdr message = { .msg_iov = &iov, .msg_iovlen = 1 };

	if (files) {
		ancillary.header.cmsg_level = SOL_SOCKET;
		ancillary.header.cmsg_type = SCM_RIGHTS;
		ancillary.header.cmsg_len = CMSG_LEN(sizeof(*files));
		memcpy(ancillary.files + CMSG_LEN(0), files, sizeof(*files));
		message.msg_control = &ancillary;
		message.msg_controllen = sizeof(ancillary.files);
	}
	return sendmsg(connection, &message, MSG_NOSIGNAL) < 0 ? -errno : 0;
}

static ssize_t receive_message(int connection, void *data, size_t size, struct sl_shm_files *files)
{
	*files = (struct sl_shm_files){ -1, -1 };
	return receive(connection, data, size, SCM_RIGHTS, files, sizeof(*files));
}

/* Processes. */

static pid_t peer_pid(int connection)
{
	struct ucred other;
	socklen_t size = sizeof(other);

	if (getsockopt(connection, SOL_SOCKET, SO_PEERCRED, &other, &size))
		return -errno;
	return other.uid == geteuid() ? other.pid : -EACCES;
}

/* Each peer needs a descriptor for its heap, and a pid can stand in for its pidfd. */
static bool descriptors_are_scarce(int lowest_free)
{
	struct rlimit limit;

	return !getrlimit(RLIMIT_NOFILE, &limit) && (rlim_t)lowest_free >= limit.rlim_cur / 4;
}

/* From Linux 6.5 on the socket itself names the process, even in another pid namespace. */
static int open_pidfd(int connection, pid_t pid)
{
	int fd = -ENOSYS;

	if (pid && descriptors_are_scarce(connection))
		return -ENOSYS;
#ifdef SO_PEERPIDFD
	socklen_t size = sizeof(fd);

	if (!getsockopt(connection, SOL_SOCKET, SO_PEERPIDFD, &fd, &size))
		return fd;
	if (errno == ESRCH || errno == EINVAL)
		return -ESRCH;
#endif
	if (pid)
		fd = (int)or_errno(syscall(SYS_pidfd_open, pid, 0));
	return fd >= 0 || fd == -ESRCH || fd == -EMFILE ? fd : -ENOSYS;
}

static bool is_readable(int fd)
{
	return poll(&(struct pollfd){ .fd = fd, .events = POLLIN }, 1, 0) > 0;
}

static bool pid_exists(pid_t pid)
{
	return !kill(pid, 0) || errno != ESRCH;
}

static ssize_t copy(pid_t pid, const struct sl_shm_iovecs *iovecs)
{
	return or_errno((iovecs->write ? process_vm_writev : process_vm_readv)(
		pid, iovecs->local, iovecs->local_count, iovecs->remote, iovecs->remote_count, 0));
}

static int set_ptracer(pid_t pid)
{
	return prctl(PR_SET_PTRACER, (unsigned long)pid, 0, 0, 0) ? -errno : 0;
}

const struct sl_shm_calls sl_shm_linux = {
	.set_ptracer = set_ptracer,
	.create_file = create_file,
	.resize_file = resize_file,
	.file_size = file_size,
	.allocate_pages = allocate_pages,
	.punch_hole = punch_hole,
	.map = map,
	.map_cookie = map_cookie,
	.unmap = munmap,
	.open_socket = open_socket,
	.send_datagram = send_datagram,
	.receive_datagram = receive_datagram,
	.name_is_taken = name_is_taken,
	.connect = open_connection,
	.accept = accept_connection,
	.stop_listening = stop_listening,
	.send_message = send_message,
	.receive_message = receive_message,
	.peer_pid = peer_pid,
	.open_pidfd = open_pidfd,
	.is_readable = is_readable,
	.pid_exists = pid_exists,
	.own_pid = getpid,
	.copy = copy,
	.cpu = sched_getcpu,
	.allowed_cpus = sched_getaffinity,
};

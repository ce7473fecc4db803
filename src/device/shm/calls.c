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
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/un.h>
#include <unistd.h>

/* The headers may be older than the kernel. */
#if !defined(SO_PEERPIDFD) && (defined(__x86_64__) || defined(__aarch64__))
#define SO_PEERPIDFD 77
#endif
#ifndef SYS_pidfd_open
#define SYS_pidfd_open 434
#endif

/* Room for a call from each peer that an endpoint can have. */
#define DOOR_BACKLOG 4096

static long or_errno(long result)
{
	return result < 0 ? -errno : result;
}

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

static int take_pages(int fd, uint64_t offset, size_t length)
{
	int error;

	do
		error = posix_fallocate(fd, (off_t)offset, (off_t)length);
	while (error == EINTR);
	return -error;
}

static void drop_pages(int fd, uint64_t offset, size_t length)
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

/* The second quarter of the addresses below the stack lies between the program and its heap on one
 * side and the kernel's own choices on the other. */
static int map_landmark(uint64_t chance, void **base)
{
	uintptr_t quarter = (uintptr_t)__builtin_frame_address(0) / 4;
	uintptr_t page = (uintptr_t)sysconf(_SC_PAGESIZE);
	int status = mapped(mmap((void *)((quarter + chance % quarter) / page * page), page,
	                         PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0),
	                    base);

	if (!status)
		madvise(*base, page, MADV_DONTFORK);
	return status;
}

static void unmap(void *base, size_t length)
{
	munmap(base, length);
}

/* Sockets, with abstract names. */

struct address {
	struct sockaddr_un un;
	socklen_t length;
};

static struct address address_of(struct sl_shm_name name)
{
	static const char *const roles[SL_SHM_ROLES] = { "control", "wake", "door" };
	struct address address = { .un.sun_family = AF_UNIX };
	int length = snprintf(address.un.sun_path + 1, sizeof(address.un.sun_path) - 1,
	                      "sluice-%016" PRIx64 "-%s", name.endpoint, roles[name.role]);

	address.length = (socklen_t)(offsetof(struct sockaddr_un, sun_path) + 1 + (size_t)length);
	return address;
}

static int new_socket(int type)
{
	return (int)or_errno(socket(AF_UNIX, type | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
}

static int connect_to(int fd, struct sl_shm_name name)
{
	struct address address = address_of(name);

	return connect(fd, (struct sockaddr *)&address.un, address.length);
}

static int open_socket(const struct sl_shm_name *name)
{
	bool door = name && name->role == SL_SHM_DOOR;
	int fd = new_socket(door ? SOCK_SEQPACKET : SOCK_DGRAM), on = 1;
	struct address address;

	if (fd < 0 || !name)
		return fd;
	address = address_of(*name);
	return keep_if((door || !setsockopt(fd, SOL_SOCKET, SO_PASSCRED, &on, sizeof(on))) &&
	                       !bind(fd, (struct sockaddr *)&address.un, address.length) &&
	                       (!door || !listen(fd, DOOR_BACKLOG)),
	               fd);
}

static int send_datagram(int fd, struct sl_shm_name to, const void *data, size_t length)
{
	struct address address = address_of(to);

	return sendto(fd, data, length, MSG_NOSIGNAL, (struct sockaddr *)&address.un,
	              address.length) < 0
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

static int call(struct sl_shm_name door)
{
	int fd = new_socket(SOCK_SEQPACKET);

	return fd < 0 ? fd : keep_if(!connect_to(fd, door), fd);
}

static int answer(int door)
{
	int fd = (int)or_errno(accept4(door, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC));

	if (fd >= 0)
		shutdown(fd, SHUT_RDWR);
	return fd;
}

static void bar(int door)
{
	shutdown(door, SHUT_RDWR);
	for (int waiting = 0, fd; waiting <= DOOR_BACKLOG && (fd = answer(door)) >= 0; waiting++)
		close(fd);
}

static int tell(int connection, const void *data, size_t length, const struct sl_shm_files *files)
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

static ssize_t hear(int connection, void *data, size_t size, struct sl_shm_files *files)
{
	*files = (struct sl_shm_files){ -1, -1 };
	return receive(connection, data, size, SCM_RIGHTS, files, sizeof(*files));
}

/* Processes. */

static pid_t other_end(int connection)
{
	struct ucred other;
	socklen_t size = sizeof(other);

	if (getsockopt(connection, SOL_SOCKET, SO_PEERCRED, &other, &size))
		return -errno;
	return other.uid == geteuid() ? other.pid : -EACCES;
}

/* From Linux 6.5 on the socket itself names the process, even in another pid namespace. */
static int hold_process(int connection, pid_t pid)
{
	int fd = -ENOSYS;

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

static bool is_ready(int fd)
{
	return poll(&(struct pollfd){ .fd = fd, .events = POLLIN }, 1, 0) > 0;
}

static bool pid_exists(pid_t pid)
{
	return !kill(pid, 0) || errno != ESRCH;
}

static ssize_t copy(pid_t pid, const struct sl_shm_crossing *crossing)
{
	return or_errno((crossing->write ? process_vm_writev : process_vm_readv)(
		pid, crossing->local, crossing->local_count, crossing->remote,
		crossing->remote_count, 0));
}

static int allowed_cpus(cpu_set_t *cpus)
{
	return (int)or_errno(sched_getaffinity(0, sizeof(*cpus), cpus));
}

const struct sl_shm_calls sl_shm_linux = {
	.create_file = create_file,
	.resize_file = resize_file,
	.file_size = file_size,
	.take_pages = take_pages,
	.drop_pages = drop_pages,
	.map = map,
	.map_landmark = map_landmark,
	.unmap = unmap,
	.open_socket = open_socket,
	.send_datagram = send_datagram,
	.receive_datagram = receive_datagram,
	.name_is_taken = name_is_taken,
	.call = call,
	.answer = answer,
	.bar = bar,
	.tell = tell,
	.hear = hear,
	.other_end = other_end,
	.hold_process = hold_process,
	.is_ready = is_ready,
	.pid_exists = pid_exists,
	.own_pid = getpid,
	.copy = copy,
	.cpu = sched_getcpu,
	.allowed_cpus = allowed_cpus,
};

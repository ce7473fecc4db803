/* The node's processes: their pids and the copies between them; and the table. */
#include <errno.h>
#include <string.h>

#include "node/objects.h"

#define FIRST_PID 100
#define BYTES_PER_NANOSECOND 8

struct pidfd {
	struct sim_resource resource;
	const struct sim_process *process;
};

struct sim_node sim_node;

/* Those whose pid has been told to another. */
static struct sim_process *processes[SIM_NODE_PROCESSES];

void sim_node_reset(void)
{
	sim_node = (struct sim_node){ 0 };
	memset(processes, 0, sizeof(processes));
	sim_sockets_reset();
	sim_files_reset();
}

int sim_node_open(struct sim_resource *resource)
{
	int fd;

	sim_require(sim.process->number < SIM_NODE_PROCESSES, "too many ranks have shared memory");
	if (sim_refuses(sim.process, sim.process->refusal_odds)) {
		sim_tally(shm_descriptor_refused);
		return -EMFILE;
	}
	fd = sim_descriptor_open(sim.process);
	sim_descriptor_attach(fd, resource);
	return fd;
}

void *sim_node_resource(int fd, enum sim_node_kind kind)
{
	struct sim_resource *resource = sim_descriptor_resource(fd);

	sim_require(resource && resource->kind == (int)kind, "descriptor %d is of the wrong kind",
	            fd);
	return resource;
}

static pid_t own_pid(void)
{
	return FIRST_PID + (pid_t)sim.process->number;
}

static struct sim_process *process_of(pid_t pid)
{
	sim_require(pid >= FIRST_PID && pid < FIRST_PID + SIM_NODE_PROCESSES &&
	                    processes[pid - FIRST_PID],
	            "rank %u uses pid %d, which it was never told", sim.process->number, pid);
	return processes[pid - FIRST_PID];
}

static pid_t peer_pid(int connection)
{
	struct sim_process *other = sim_connection_peer(connection);

	if (!other)
		return -EACCES;
	processes[other->number] = other;
	return other->own_pids || sim.process->own_pids ? 0 : FIRST_PID + (pid_t)other->number;
}

static int open_pidfd(int connection, pid_t pid)
{
	struct pidfd *pidfd = sim_node_memory(sizeof(*pidfd));

	(void)pid;
	if (sim_node.no_pidfd)
		return -ENOSYS;
	*pidfd = (struct pidfd){ { .kind = SIM_PIDFD }, sim_connection_peer(connection) };
	/* It depends on whether the process has been reaped. */
	return pidfd->process->dead && sim_one_in(2) ? -ESRCH : sim_node_open(&pidfd->resource);
}

static bool is_readable(int fd)
{
	const struct sim_resource *resource = sim_descriptor_resource(fd);

	if (resource->kind == SIM_PIDFD)
		return ((const struct pidfd *)resource)->process->dead;
	return resource->kind == SIM_CONNECTION ? sim_connection_is_over(fd)
	                                        : sim_descriptor_readable(fd);
}

static bool pid_exists(pid_t pid)
{
	return !process_of(pid)->dead || sim_node.reuses_pids;
}

/* Like the kernel, stops at the first piece of either side that has a hole. */
static size_t move(const struct sl_shm_iovecs *iovecs)
{
	const struct iovec *local = iovecs->local, *remote = iovecs->remote;
	size_t local_at = 0, remote_at = 0, moved = 0;

	while (local < iovecs->local + iovecs->local_count &&
	       remote < iovecs->remote + iovecs->remote_count) {
		size_t length = SL_MIN(local->iov_len - local_at, remote->iov_len - remote_at);

		if (length) {
			char *here = (char *)local->iov_base + local_at;
			char *there = (char *)remote->iov_base + remote_at;

			if (!sim_is_mapped(here, length) || !sim_is_mapped(there, length))
				break;
			memcpy(iovecs->write ? there : here, iovecs->write ? here : there, length);
		}
		moved += length;
		if ((local_at += length) == local->iov_len) {
			local++;
			local_at = 0;
		}
		if ((remote_at += length) == remote->iov_len) {
			remote++;
			remote_at = 0;
		}
	}
	return moved;
}

static ssize_t copy(pid_t pid, const struct sl_shm_iovecs *iovecs)
{
	const struct sim_process *other = process_of(pid);
	bool guarded = sim_in_shared_file((uintptr_t)iovecs->remote->iov_base) &&
	               iovecs->remote->iov_len == sizeof(uint64_t);
	size_t moved;

	if (iovecs->write ? sim.process->no_cross_writes : sim.process->no_cross_reads) {
		sim_tally(cross_copy_refused);
		return -EPERM;
	}
	if (other->dead && !sim_node.reuses_pids)
		return -ESRCH;
	sim_require(!other->dead || (guarded && (sim_node.no_pidfd ||
	                                         sim.now <= other->died_at + SL_MILLISECOND)),
	            "a copy of rank %u reaches the process that has the pid of rank %u now",
	            sim.process->number, other->number);
	if (other->dead || (guarded && !other->cookie))
		return -EFAULT;
	moved = move(iovecs);
	sim_trace(iovecs->write ? "rank %lu writes %lu bytes of rank %lu"
	                        : "rank %lu reads %lu bytes of rank %lu",
	          sim.process->number, moved, other->number);
	sim.tallies.cross_write += iovecs->write;
	sim.tallies.cross_read += !iovecs->write;
	if (sim_node.on_transfer)
		sim_node.on_transfer();
	sim_run_hardware(moved / BYTES_PER_NANOSECOND);
	return moved ? (ssize_t)moved : -EFAULT;
}

struct sim_process *sim_node_note_write(uint64_t endpoint)
{
	struct sim_process *reader = sim_endpoint_owner(endpoint);

	if (sim_node.on_transfer)
		sim_node.on_transfer();
	if (!reader)
		return NULL;
	sim_trace("rank %lu has written to the segment of rank %lu", sim.process->number,
	          reader->number);
	sim_stir(reader);
	return reader;
}

/* Every process has the one core. */
static int cpu(void)
{
	return 0;
}

static int allowed_cpus(pid_t pid, size_t size, cpu_set_t *cpus)
{
	sim_require(!pid && size == sizeof(*cpus), "a rank asks for the CPUs of another");
	CPU_ZERO(cpus);
	for (int i = 0; i < (sim.process->yields_in_vain ? 1 : SIM_NODE_PROCESSES); i++)
		CPU_SET(i, cpus);
	return 0;
}

const struct sl_shm_calls sim_shm = {
	.create_file = sim_create_file,
	.resize_file = sim_resize_file,
	.file_size = sim_file_size,
	.allocate_pages = sim_allocate_pages,
	.punch_hole = sim_punch_hole,
	.map = sim_map,
	.map_cookie = sim_map_cookie,
	.unmap = sim_unmap,
	.open_socket = sim_socket_open,
	.send_datagram = sim_socket_send_datagram,
	.receive_datagram = sim_socket_receive_datagram,
	.name_is_taken = sim_socket_name_is_taken,
	.connect = sim_socket_connect,
	.accept = sim_socket_accept,
	.stop_listening = sim_socket_stop_listening,
	.send_message = sim_socket_send_message,
	.receive_message = sim_socket_receive_message,
	.peer_pid = peer_pid,
	.open_pidfd = open_pidfd,
	.is_readable = is_readable,
	.pid_exists = pid_exists,
	.own_pid = own_pid,
	.copy = copy,
	.cpu = cpu,
	.allowed_cpus = allowed_cpus,
};

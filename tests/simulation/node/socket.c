/* Sockets with names: those for datagrams, and listeners. */
#include <errno.h>
#include <string.h>

#include "node/objects.h"

#define SHORT_QUEUE 10
#define LONG_QUEUE 512

struct socket {
	struct sim_resource resource;
	struct sl_list named;
	struct sl_shm_name name;
	struct sim_process *owner; /* NULL for the other user */
	int fd;                    /* negative once its owner has none */
	struct sl_list queue;
	unsigned queued;
	unsigned junk; /* from the other user, ahead of the queue */
	bool shut_down;
};

/* A datagram, or a connection and what was sent on it. */
struct message {
	struct sim_resource resource;
	struct sl_list waiting;
	struct sim_process *from, *to;
	struct sim_resource *files[2];
	uint8_t *data;
	size_t length;
	bool over;
};

static struct sl_list names = { &names, &names };

void sim_sockets_reset(void)
{
	sl_list_init(&names);
}

static struct socket *find(struct sl_shm_name name)
{
	sl_list_each (node, &names) {
		struct socket *socket = SL_OWNER(node, struct socket, named);

		if (socket->name.endpoint == name.endpoint && socket->name.role == name.role)
			return socket;
	}
	return NULL;
}

struct sim_process *sim_endpoint_owner(uint64_t endpoint)
{
	const struct socket *socket = find((struct sl_shm_name){ endpoint, SL_SHM_CONTROL });

	return socket && socket->fd >= 0 ? socket->owner : NULL;
}

static void cut_off_queued(struct socket *socket)
{
	for (; socket->queued; socket->queued--)
		SL_OWNER(sl_list_pop(&socket->queue), struct message, waiting)->over = true;
}

static void close_socket(struct sim_resource *resource)
{
	struct socket *socket = (struct socket *)resource;

	socket->fd = -1;
	if (socket->owner->dead && sim_node.forks)
		return;
	cut_off_queued(socket);
	socket->owner = NULL;
	socket->shut_down = false;
	if (!sim_node.squats)
		sl_list_remove(&socket->named);
}

int sim_socket_open(const struct sl_shm_name *name)
{
	struct socket *socket = sim_node_memory(sizeof(*socket));

	socket->resource = (struct sim_resource){ SIM_SOCKET, close_socket };
	socket->owner = sim.process;
	sl_list_init(&socket->named);
	sl_list_init(&socket->queue);
	socket->fd = sim_node_open(&socket->resource);
	if (name && socket->fd >= 0) {
		sim_require(!find(*name), "a socket's name is taken");
		socket->name = *name;
		sl_list_append(&names, &socket->named);
	}
	return socket->fd;
}

static void announce(const struct socket *socket)
{
	if (socket->fd < 0)
		return;
	sim_descriptor_raise(socket->fd);
	sim_stir(socket->owner);
}

static struct message *new_message(struct sim_process *from, struct sim_process *to)
{
	struct message *message = sim_node_memory(sizeof(*message));

	*message = (struct message){ .resource.kind = SIM_CONNECTION, .from = from, .to = to };
	return message;
}

static void write_message(struct message *message, const void *data, size_t length)
{
	if (!length)
		return;
	message->data = memcpy(sim_node_memory(length), data, length);
	message->length = length;
	if (sim_node.on_datagram)
		sim_node.on_datagram();
}

static ssize_t read_message(const struct message *message, void *data, size_t size)
{
	size = SL_MIN(size, message->length);
	if (size)
		memcpy(data, message->data, size);
	return (ssize_t)size;
}

static void enqueue(struct socket *socket, struct message *message)
{
	sl_list_append(&socket->queue, &message->waiting);
	socket->queued++;
	announce(socket);
}

/* The socket is readable. */
static struct message *dequeue(struct socket *socket)
{
	static struct message junk = { .resource.kind = SIM_CONNECTION };
	struct message *message = &junk;

	if (socket->junk) {
		socket->junk--;
	} else {
		message = SL_OWNER(sl_list_pop(&socket->queue), struct message, waiting);
		socket->queued--;
	}
	if (!socket->junk && !socket->queued)
		sim_descriptor_lower(socket->fd);
	return message;
}

void sim_node_flood(const struct sim_process *process, unsigned count)
{
	sl_list_each (node, &names) {
		struct socket *socket = SL_OWNER(node, struct socket, named);

		if (socket->owner != process || socket->fd < 0)
			continue;
		sim_tally(socket_flooded);
		socket->junk += count;
		announce(socket);
	}
}

int sim_socket_send_datagram(int fd, struct sl_shm_name to, const void *data, size_t length)
{
	struct socket *socket = find(to);
	struct message *message;

	sim_node_resource(fd, SIM_SOCKET);
	sim_trace("rank %lu sends %lu bytes to a socket of role %lu", sim.process->number, length,
	          to.role);
	if (!socket)
		return -ECONNREFUSED;
	if (socket->queued >= (sim_node.short_queues ? SHORT_QUEUE : LONG_QUEUE)) {
		sim_tally(socket_full);
		return -EAGAIN;
	}
	sim.tallies.shm_woken += to.role == SL_SHM_WAKE;
	message = new_message(sim.process, socket->owner);
	write_message(message, data, length);
	enqueue(socket, message);
	return 0;
}

ssize_t sim_socket_receive_datagram(int fd, void *data, size_t size)
{
	struct socket *socket = sim_node_resource(fd, SIM_SOCKET);

	return sim_descriptor_readable(fd) ? read_message(dequeue(socket), data, size) : -EAGAIN;
}

bool sim_socket_name_is_taken(int fd, struct sl_shm_name name)
{
	sim_node_resource(fd, SIM_SOCKET);
	return find(name);
}

int sim_socket_connect(struct sl_shm_name name)
{
	struct socket *listener = find(name);
	struct message *message;
	int fd;

	if (!listener || listener->shut_down)
		return -ECONNREFUSED;
	if (sim_one_in(sim_node.crowd_odds)) {
		sim_tally(listener_full);
		return -EAGAIN;
	}
	message = new_message(sim.process, listener->owner);
	fd = sim_node_open(&message->resource);
	if (fd < 0)
		return fd;
	sim.tallies.stranger_connected += !listener->owner;
	sim.tallies.orphan_connected += listener->owner && listener->owner->dead;
	if (sim_one_in(sim_node.crowd_odds))
		message->over = true;
	else
		enqueue(listener, message);
	return fd;
}

int sim_socket_accept(int fd)
{
	struct socket *listener = sim_node_resource(fd, SIM_SOCKET);
	struct message *message;
	int connection;

	if (!sim_descriptor_readable(fd))
		return -EAGAIN;
	connection = sim_node_open(NULL);
	if (connection < 0)
		return connection;
	message = dequeue(listener);
	message->over = true;
	sim_descriptor_attach(connection, &message->resource);
	return connection;
}

void sim_socket_stop_listening(int fd)
{
	struct socket *listener = sim_node_resource(fd, SIM_SOCKET);

	listener->shut_down = true;
	cut_off_queued(listener);
}

int sim_socket_send_message(int connection, const void *data, size_t length,
                            const struct sl_shm_files *files)
{
	struct message *message = sim_node_resource(connection, SIM_CONNECTION);

	sim_require(message->to, "rank %u sends its %s to another user", sim.process->number,
	            files ? "memory" : "handshake");
	if (message->over) {
		sim_tally(connection_cut_off);
		return -EPIPE;
	}
	sim_trace("rank %lu connects to rank %lu with %lu files", sim.process->number,
	          message->to->number, files ? 2 : 0);
	write_message(message, data, length);
	if (files) {
		message->files[0] = sim_node_resource(files->segment, SIM_FILE);
		message->files[1] = sim_node_resource(files->heap, SIM_FILE);
	}
	return 0;
}

ssize_t sim_socket_receive_message(int connection, void *data, size_t size,
                                   struct sl_shm_files *files)
{
	const struct message *message = sim_node_resource(connection, SIM_CONNECTION);

	sim_require(message->from, "rank %u listens to another user", sim.process->number);
	files->segment = message->files[0] ? sim_node_open(message->files[0]) : -1;
	files->heap = files->segment >= 0 ? sim_node_open(message->files[1]) : -1;
	return read_message(message, data, size);
}

struct sim_process *sim_connection_peer(int connection)
{
	const struct message *message = sim_node_resource(connection, SIM_CONNECTION);

	return message->from == sim.process ? message->to : message->from;
}

bool sim_connection_is_over(int connection)
{
	return ((const struct message *)sim_node_resource(connection, SIM_CONNECTION))->over;
}

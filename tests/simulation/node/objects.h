/* objects.h: what the parts of the simulated node share. */
#ifndef SIM_NODE_OBJECTS_H
#define SIM_NODE_OBJECTS_H

#include "node/node.h"
#include "world/descriptor.h"

enum sim_node_kind {
	SIM_FILE = 1,
	SIM_SOCKET,
	SIM_CONNECTION,
	SIM_PIDFD
};

/* Zeroed, and kept until the end of the run. */
void *sim_node_memory(size_t size);
/* A descriptor of the running process, or -EMFILE. */
int sim_node_open(struct sim_resource *resource);
/* Fails the run unless the descriptor is of that kind, and the running process's. */
void *sim_node_resource(int fd, enum sim_node_kind kind);

void sim_files_reset(void);
int sim_create_file(const char *name);
int sim_resize_file(int fd, size_t size);
int sim_file_size(int fd, size_t *size);
int sim_allocate_pages(int fd, uint64_t offset, size_t length);
void sim_punch_hole(int fd, uint64_t offset, size_t length);
int sim_map(int fd, uint64_t offset, size_t length, bool writable, void **base);
int sim_map_cookie(uint64_t random, void **base);
int sim_unmap(void *base, size_t length);

void sim_sockets_reset(void);
/* NULL if the endpoint is gone. */
struct sim_process *sim_endpoint_owner(uint64_t endpoint);
/* NULL for the other user. */
struct sim_process *sim_connection_peer(int connection);
bool sim_connection_is_over(int connection);
int sim_socket_open(const struct sl_shm_name *name);
int sim_socket_send_datagram(int fd, struct sl_shm_name to, const void *data, size_t length);
ssize_t sim_socket_receive_datagram(int fd, void *data, size_t size);
bool sim_socket_name_is_taken(int fd, struct sl_shm_name name);
int sim_socket_connect(struct sl_shm_name name);
int sim_socket_accept(int fd);
void sim_socket_stop_listening(int fd);
int sim_socket_send_message(int connection, const void *data, size_t length,
                            const struct sl_shm_files *files);
ssize_t sim_socket_receive_message(int connection, void *data, size_t size,
                                   struct sl_shm_files *files);

#endif

/* descriptor.h: simulated file descriptors, and the epoll sets that watch them. */
#ifndef SIM_DESCRIPTOR_H
#define SIM_DESCRIPTOR_H

#include "base/system.h"
#include "world/world.h"

/* The first member of what a descriptor stands for. `close` may be NULL. */
struct sim_resource {
	int kind;
	void (*close)(struct sim_resource *resource);
};

/* A descriptor of `process` that is readable when its owner says so. */
int sim_descriptor_open(struct sim_process *process);
void sim_descriptor_close(int fd);
void sim_descriptor_attach(int fd, struct sim_resource *resource);
/* Fails the run unless the descriptor is the running process's. */
struct sim_resource *sim_descriptor_resource(int fd);
/* Something has arrived: it is readable, and edge-triggered watchers hear of it. */
void sim_descriptor_raise(int fd);
void sim_descriptor_lower(int fd);
bool sim_descriptor_readable(int fd);
bool sim_descriptor_blocks(int fd);
/* Calls `notify` at each arrival; NULL stops that. */
void sim_descriptor_watch(int fd, void (*notify)(void *), void *argument);

/* Fills the table's pollers and eventfds. */
void sim_descriptor_calls(struct sl_system *system);
/* Closes those of a process that was killed. */
void sim_descriptor_close_all(struct sim_process *process);

#endif

/* descriptor.h: simulated file descriptors, and the epoll sets that watch them. */
#ifndef SIM_DESCRIPTOR_H
#define SIM_DESCRIPTOR_H

#include "base/system.h"
#include "world/world.h"

/* A descriptor of `process` that is readable when its owner says so. */
int sim_descriptor_open(struct sim_process *process);
void sim_descriptor_close(int fd);
/* Something has arrived: it is readable, and edge-triggered watchers hear of it. */
void sim_descriptor_raise(int fd);
void sim_descriptor_lower(int fd);
bool sim_descriptor_readable(int fd);
bool sim_descriptor_blocks(int fd);
/* Calls `notify` at each arrival; NULL stops that. */
void sim_descriptor_watch(int fd, void (*notify)(void *), void *argument);

/* Fills the table's pollers and bells. */
void sim_descriptor_calls(struct sl_system *system);
/* Closes those of a process that was killed. */
void sim_descriptor_close_all(struct sim_process *process);

#endif

/* task.h: a simulated thread. It runs until it sleeps, so only one runs at a time. */
#ifndef SIM_TASK_H
#define SIM_TASK_H

#include "world/world.h"

struct sim_task;

/* `process` may be NULL. The task starts after `delay`. */
struct sim_task *sim_task_start(struct sim_process *process, void (*run)(void *), void *argument,
                                uint64_t delay);
/* Frees a task that has returned, or ends one that sleeps. */
void sim_task_free(struct sim_task *task);
/* Cuts its sleep short: it runs within `delay`. */
void sim_task_wake(struct sim_task *task, uint64_t delay);
/* NULL outside any task. */
struct sim_task *sim_task_self(void);

/* Sleeps for `duration` or until woken. Outside a task, fires the next timer within it instead. */
void sim_block(uint64_t duration);
/* Lets all of `duration` pass. */
void sim_sleep(uint64_t duration);

#endif

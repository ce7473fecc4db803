/* A task is entered once through a ucontext and after that by _longjmp, which makes no system call.
 * The fortified _longjmp refuses to change stacks. */
#undef _FORTIFY_SOURCE

#include "world/task.h"

#include <setjmp.h>
#include <sys/mman.h>
#include <ucontext.h>

#include "world/process.h"

#define STACK_SIZE (256 * SL_KIB)
#define GUARD_SIZE (64 * SL_KIB)

/* Present under AddressSanitizer, which has to be told of each change of stack. */
__attribute__((weak)) void __sanitizer_start_switch_fiber(void **save, const void *stack,
                                                          size_t size);
__attribute__((weak)) void __sanitizer_finish_switch_fiber(void *save, const void **stack,
                                                           size_t *size);
__attribute__((weak)) void __asan_unpoison_memory_region(const volatile void *start, size_t size);

struct place {
	jmp_buf registers;
	const void *stack;
	size_t stack_size;
};

struct sim_task {
	struct sim_timer timer;
	struct place place;
	struct sim_process *process;
	void (*run)(void *);
	void *argument;
	bool started, returned;
	struct sim_task *next_spare;
};

static struct place scheduler;
static struct sim_task *running, *spares;

static void announce_departure(const struct place *to)
{
	if (__sanitizer_start_switch_fiber)
		__sanitizer_start_switch_fiber(NULL, to->stack, to->stack_size);
}

static void announce_arrival(struct place *from)
{
	if (__sanitizer_finish_switch_fiber)
		__sanitizer_finish_switch_fiber(NULL, &from->stack, &from->stack_size);
}

static void switch_place(struct place *from, struct place *to)
{
	if (!_setjmp(from->registers)) {
		announce_departure(to);
		_longjmp(to->registers, 1);
	}
	announce_arrival(to);
}

static void run_task(void)
{
	announce_arrival(&scheduler);
	running->run(running->argument);
	running->returned = true;
	switch_place(&running->place, &scheduler);
}

static void enter_first(void)
{
	static ucontext_t context;

	running->started = true;
	getcontext(&context);
	context.uc_stack.ss_sp = (void *)running->place.stack;
	context.uc_stack.ss_size = STACK_SIZE;
	makecontext(&context, run_task, 0);
	if (!_setjmp(scheduler.registers)) {
		announce_departure(&running->place);
		setcontext(&context);
	}
	announce_arrival(&running->place);
}

static void resume(struct sim_timer *timer)
{
	struct sim_task *task = SL_OWNER(timer, struct sim_task, timer);
	struct sim_process *outer = sim.process;

	if (task->returned || (task->process && sim_process_defers(task->process, timer)))
		return;
	running = task;
	sim.process = task->process;
	if (task->started)
		switch_place(&scheduler, &task->place);
	else
		enter_first();
	running = NULL;
	if (task->process && task->process->after_turn)
		task->process->after_turn(task->process);
	sim.process = outer;
}

static struct sim_task *new_task(void)
{
	struct sim_task *task = sim_zalloc(sizeof(*task));
	char *stack = mmap(NULL, GUARD_SIZE + STACK_SIZE, PROT_READ | PROT_WRITE,
	                   MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	sim_require(stack != MAP_FAILED && !mprotect(stack, GUARD_SIZE, PROT_NONE),
	            "the simulator cannot map a stack");
	task->place.stack = stack + GUARD_SIZE;
	task->place.stack_size = STACK_SIZE;
	task->timer.fire = resume;
	return task;
}

struct sim_task *sim_task_start(struct sim_process *process, void (*run)(void *), void *argument,
                                uint64_t delay)
{
	struct sim_task *task = spares ? spares : new_task();

	spares = task->next_spare;
	task->process = process;
	task->run = run;
	task->argument = argument;
	task->started = task->returned = false;
	sim_timer_set(&task->timer, delay);
	return task;
}

void sim_task_free(struct sim_task *task)
{
	sim_timer_cancel(&task->timer);
	if (__asan_unpoison_memory_region)
		__asan_unpoison_memory_region(task->place.stack, STACK_SIZE);
	task->next_spare = spares;
	spares = task;
}

void sim_task_wake(struct sim_task *task, uint64_t delay)
{
	if (task != running)
		sim_timer_set(&task->timer, delay);
}

struct sim_task *sim_task_self(void)
{
	return running;
}

void sim_block(uint64_t duration)
{
	if (running) {
		sim_timer_set(&running->timer, duration);
		switch_place(&running->place, &scheduler);
	} else if (duration == SL_NEVER) {
		sim_require(sim_step(SL_NEVER), "deadlock: nothing is left to happen");
	} else {
		sim_step(sim.now + duration);
	}
}

void sim_sleep(uint64_t duration)
{
	for (uint64_t end = sim.now + duration; sim.now < end;)
		sim_block(end - sim.now);
}

#include "bed.h"

#include "world/task.h"

#define MOMENT (200 * SL_MICROSECOND)
#define TIMEOUT (20 * SL_SECOND)
#define EVERY_ACCESS                                                              \
	(SL_ACCESS_LOCAL_WRITE | SL_ACCESS_REMOTE_READ | SL_ACCESS_REMOTE_WRITE | \
	 SL_ACCESS_REMOTE_ATOMIC)

struct bed bed;
static uint64_t deadline;

static void keep_line(struct sim_process *process, const char *line)
{
	size_t used = strlen(bed.log);

	(void)process;
	snprintf(bed.log + used, sizeof(bed.log) - used, "%s\n", line);
}

void bed_begin(unsigned ports, unsigned ports_per_adapter, const char *const *settings)
{
	static uint64_t seed;
	const struct sl_system *system = bed.profile ? &bed.process.system : &sl_linux;

	bed = (struct bed){ .profile = bed.profile, .calls = sim_verbs };
	if (bed.profile) {
		sim_fabric_reset();
		sim_begin(++seed);
		sim_host_init(&bed.host, 0, bed.profile, ports, ports_per_adapter);
		sim_process_init(&bed.process, 0, &bed.host, &bed.calls);
		bed.process.on_log = keep_line;
		sim.process = &bed.process;
	}
	bed.near.env.system = system;
	assert_int_equal(sl_config_read(&bed.near.env.config, system, settings), 0);
	bed.far.env = bed.near.env;
	deadline = sl_now(&bed.near.env) + TIMEOUT;
}

int bed_open_end(struct end *end)
{
	struct sl_memory memory = { 0 };
	int status = sl_verbs_device.open_domain(&end->env, &end->verbs, bed.why, sizeof(bed.why));

	if (!status && !end->verbs)
		status = -ENODEV;
	if (!status)
		status = sl_verbs_open_rail(end->verbs, 0, &bed_rail_attr, &end->rail);
	if (!status)
		status = sl_verbs_alloc((struct sl_memory_source){ .domain = end->verbs },
		                        BED_MEMORY, EVERY_ACCESS, &memory);
	end->memory = memory.base;
	end->keys = memory.keys;
	return status;
}

void bed_open(const char *const *settings)
{
	bed_begin(1, 1, settings);
	if (bed_open_end(&bed.near) || bed_open_end(&bed.far))
		fail_msg("cannot open: %s %s", bed.why, bed.log);
}

static void close_end(struct end *end)
{
	if (end->rail)
		end->rail->ops->close(end->rail);
	if (end->memory)
		sl_verbs_free(end->verbs, end->memory, end->keys);
	if (end->verbs)
		sl_verbs_device.close_domain(end->verbs);
}

void bed_end(void)
{
	close_end(&bed.near);
	close_end(&bed.far);
	if (bed.profile) {
		sim_fabric_check_released(&bed.process);
		sim_process_check_clean(&bed.process);
	}
}

struct sl_route bed_route(const struct end *end)
{
	return (struct sl_route){ .rail = end->rail->address };
}

int bed_try_connect(struct pair *pair, uint32_t receives)
{
	const struct sl_device *ops = bed.near.rail->ops;
	struct sl_route near = bed_route(&bed.near), far = bed_route(&bed.far);
	struct sl_lane_attr attr = { .receives = receives };
	struct sl_lane_address near_lane, far_lane;

	*pair = (struct pair){ 0 };

	int status = ops->open_lane(bed.near.rail, &attr, &pair->near, &near_lane);

	if (!status)
		status = ops->open_lane(bed.far.rail, &attr, &pair->far, &far_lane);
	if (!status)
		status = ops->connect_lane(pair->near, &far, &far_lane);
	return status ? status : ops->connect_lane(pair->far, &near, &near_lane);
}

struct pair bed_connect(uint32_t receives)
{
	struct pair pair;

	assert_int_equal(bed_try_connect(&pair, receives), 0);
	return pair;
}

void bed_disconnect(struct pair pair)
{
	if (pair.near)
		bed.near.rail->ops->close_lane(pair.near);
	if (pair.far)
		bed.far.rail->ops->close_lane(pair.far);
}

void bed_pass(void)
{
	if (sl_now(&bed.near.env) > deadline)
		fail_msg("what the test waits for does not happen");
	if (bed.profile) {
		sim_sleep(MOMENT);
		sim.process = &bed.process;
	} else {
		usleep(MOMENT / SL_MICROSECOND);
	}
	if (bed.near.verbs)
		sl_verbs_read_events(bed.near.verbs);
	if (bed.far.verbs)
		sl_verbs_read_events(bed.far.verbs);
}

bool bed_is_readable(int fd)
{
	const struct sl_system *system = bed.near.env.system;
	int poller = system->poller_open(system);
	uint64_t token;

	assert_int_equal(system->poller_add(system, poller, fd, 0, false), 0);

	int count = system->poller_wait(system, poller, &token, 1, 0);

	system->poller_remove(system, poller, fd);
	system->close(system, poller);
	return count == 1;
}

struct sl_send_completion bed_completion(struct end *end)
{
	struct sl_send_completion completion;

	bed_until(sl_verbs_next_completion(end->rail, &completion));
	return completion;
}

struct sl_arrival bed_arrival(struct end *end)
{
	struct sl_arrival arrival;

	bed_until(sl_verbs_next_arrival(end->rail, &arrival));
	if (arrival.failure)
		fail_msg("the lane failed: %s", arrival.failure);
	return arrival;
}

struct sl_rail_event bed_event(struct sl_rail *rail)
{
	struct sl_rail_event event;

	bed_until(rail->ops->next_event(rail, &event));
	return event;
}

void bed_settle(struct end *end)
{
	struct sl_send_completion completion;
	struct sl_arrival arrival;

	while (end->rail->signals) {
		assert_false(sl_verbs_next_completion(end->rail, &completion));
		assert_false(sl_verbs_next_arrival(end->rail, &arrival));
		bed_pass();
	}
	assert_int_equal(end->rail->cq_room, end->rail->cq_depth);
}

struct sl_work bed_work(enum sl_opcode opcode, size_t offset, uint32_t length, unsigned flags)
{
	return (struct sl_work){
		.opcode = opcode,
		.flags = flags,
		.sge_count = length > 0,
		.sge[0] = { (uintptr_t)bed.near.memory + offset, length,
		            bed.near.keys->lkey[bed.near.rail->port] },
		.remote_address = (uintptr_t)bed.far.memory + offset,
		.rkey = bed.far.keys->rkey[bed.far.rail->port],
	};
}

void bed_post(struct sl_lane *lane, struct sl_work work)
{
	const struct sl_work *chain = &work;

	assert_int_equal(sl_verbs_post(lane, &chain, 1), 0);
}

void bed_check_traffic(void)
{
	struct sl_rail *near = bed.near.rail, *far = bed.far.rail;
	struct sl_route to = bed_route(&bed.far);
	struct pair pair = bed_connect(BED_RECEIVES);
	uint8_t datagram[SL_DATAGRAM_MAX];

	memset(bed.near.memory, bed.near.memory[0] + 1, BED_PACKET);
	bed_post(pair.near, bed_work(SL_WORK_SEND, 0, BED_PACKET, SL_WORK_SIGNALLED));

	struct sl_arrival arrival = bed_arrival(&bed.far);

	assert_ptr_equal(arrival.lane, pair.far);
	assert_int_equal(arrival.length, BED_PACKET);
	assert_memory_equal(arrival.data, bed.near.memory, BED_PACKET);
	sl_verbs_release_arrival(far);
	assert_int_equal(bed_completion(&bed.near).status, 0);
	bed_disconnect(pair);

	assert_int_equal(near->ops->send_datagram(near, &to, "hello", 5, false), 0);
	bed_until(far->ops->receive_datagram(far, datagram) == 5);
	assert_memory_equal(datagram, "hello", 5);
}

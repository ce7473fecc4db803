/* Checks the fabric itself: proper use of verbs passes, and each misuse fails the run by name. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "fabric/fabric.h"
#include "world/task.h"

#define DEPTH 4
#define CQ_DEPTH 2

static struct sim_host host;
static struct sim_process process;
static struct ibv_context *context;
static struct ibv_pd *pd;
static struct ibv_cq *cq;
static struct ibv_qp *qps[2];
static struct ibv_mr *source, *target;
static uint8_t source_bytes[20000], target_bytes[64];

static void modify(struct ibv_qp *qp, enum ibv_qp_state state, uint32_t peer, int mask)
{
	struct ibv_qp_attr attr = {
		.qp_state = state,
		.port_num = 1,
		.qp_access_flags = IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ,
		.path_mtu = IBV_MTU_1024,
		.dest_qp_num = peer,
		.max_dest_rd_atomic = 1,
		.max_rd_atomic = 1,
		.timeout = 14,
		.ah_attr = { .port_num = 1, .dlid = 1, .is_global = 1 },
	};

	sim_require(!sim_verbs.modify_qp(qp, &attr, IBV_QP_STATE | mask), "modify_qp refused");
}

static void set_up(void)
{
	static struct sim_profile profile;
	struct ibv_device **devices;

	sim_begin(1);
	profile = *sim_profile("mlx5-infiniband");
	profile.max_sge = profile.max_reads = 1;
	profile.max_message = 16384;
	profile.in_order = false;
	sim_host_init(&host, 0, &profile, 1, 1);
	sim_process_init(&process, 0, &host, &sim_verbs);
	sim.process = &process;
	devices = sim_verbs.get_device_list(NULL);
	context = sim_verbs.open_device(devices[0]);
	sim_verbs.free_device_list(devices);
	pd = sim_verbs.alloc_pd(context);
	cq = sim_verbs.create_cq(context, CQ_DEPTH, NULL, NULL, 0);
	source = sim_verbs.reg_mr(pd, source_bytes, sizeof(source_bytes), IBV_ACCESS_LOCAL_WRITE);
	target = sim_verbs.reg_mr(pd, target_bytes, sizeof(target_bytes),
	                          IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE);
	for (unsigned i = 0; i < 2; i++)
		qps[i] = sim_verbs.create_qp(
			pd, &(struct ibv_qp_init_attr){ .send_cq = cq,
		                                        .recv_cq = cq,
		                                        .qp_type = IBV_QPT_RC,
		                                        .cap = { DEPTH, DEPTH, 1, 1, 0 } });
	for (unsigned i = 0; i < 2; i++) {
		modify(qps[i], IBV_QPS_INIT, 0,
		       IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS);
		modify(qps[i], IBV_QPS_RTR, qps[!i]->qp_num,
		       IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
		               IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER);
		modify(qps[i], IBV_QPS_RTS, 0,
		       IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY |
		               IBV_QP_MAX_QP_RD_ATOMIC);
	}
}

static void post(enum ibv_wr_opcode opcode, uint32_t length, unsigned flags, unsigned times)
{
	struct ibv_sge sge = { (uintptr_t)source_bytes, length, source->lkey };
	struct ibv_send_wr wr = { .sg_list = &sge,
		                  .num_sge = 1,
		                  .opcode = opcode,
		                  .send_flags = flags,
		                  .wr.rdma = { (uintptr_t)target_bytes, target->rkey } },
			   *bad;

	while (times--)
		ibv_post_send(qps[0], &wr, &bad);
}

static void tear_down(void)
{
	sim_verbs.destroy_qp(qps[0]);
	sim_verbs.destroy_qp(qps[1]);
	sim_verbs.dereg_mr(source);
	sim_verbs.dereg_mr(target);
	sim_verbs.destroy_cq(cq);
	sim_verbs.dealloc_pd(pd);
	sim_verbs.close_device(context);
	sim_fabric_check_released(&process);
	sim_process_check_clean(&process);
}

/* A torn write has to be seen with its last byte in place and an earlier one missing, and a
 * completed one with bytes missing. */
static void behave(void)
{
	bool tail_came_early = false, completed_early = false;
	struct ibv_wc completion;

	sim_fabric.weather.tear_odds = 2;
	for (int round = 1; round < 100; round++) {
		memset(source_bytes, round, sizeof(target_bytes));
		post(IBV_WR_RDMA_WRITE, sizeof(target_bytes), IBV_SEND_SIGNALED, 1);
		for (bool completed = false, whole = false; !completed || !whole;) {
			sim_block(SL_MICROSECOND);
			completed |= ibv_poll_cq(cq, 1, &completion);
			whole = !memcmp(source_bytes, target_bytes, sizeof(target_bytes));
			completed_early |= completed && !whole;
			tail_came_early |= target_bytes[sizeof(target_bytes) - 1] == round &&
			                   target_bytes[0] != round;
			sim_require((!completed || !completion.status) && sim.now < 2 * SL_SECOND,
			            "a write went wrong");
		}
	}
	sim_require(completed_early, "no write completed before it was in memory");
	sim_require(tail_came_early, "no write landed out of order");
}

/* Unsignalled requests hold their slots even after they are done. */
static void overrun_send_queue(void)
{
	post(IBV_WR_RDMA_WRITE, 8, 0, DEPTH);
	sim_sleep(SL_SECOND);
	post(IBV_WR_RDMA_WRITE, 8, 0, 1);
}

static void overrun_completion_queue(void)
{
	post(IBV_WR_RDMA_WRITE, 8, IBV_SEND_SIGNALED, CQ_DEPTH + 1);
}

static void overrun_by_flush(void)
{
	post(IBV_WR_RDMA_WRITE, 8, 0, CQ_DEPTH + 1);
	modify(qps[0], IBV_QPS_ERR, 0, 0);
}

static void send_unbacked(void)
{
	sim_fabric.receives_backed = true;
	post(IBV_WR_SEND, 8, 0, 1);
}

static void use_wrong_local_key(void)
{
	source->lkey = source->rkey;
	post(IBV_WR_RDMA_WRITE, 8, 0, 1);
}

static void write_past_the_end(void)
{
	post(IBV_WR_RDMA_WRITE, sizeof(target_bytes) + 1, 0, 1);
}

static void read_without_right(void)
{
	post(IBV_WR_RDMA_READ, 8, 0, 1);
}

static void change_in_flight(void)
{
	post(IBV_WR_RDMA_WRITE, 8, 0, 1);
	source_bytes[7]++;
}

static void deregister_in_flight(void)
{
	post(IBV_WR_RDMA_WRITE, 8, 0, 1);
	sim_verbs.dereg_mr(source);
}

static void step_back(void)
{
	modify(qps[0], IBV_QPS_RTR, 0, 0);
}

static void read_too_much(void)
{
	post(IBV_WR_RDMA_READ, 8, 0, 2);
}

static void exceed_max_message(void)
{
	post(IBV_WR_RDMA_WRITE, sizeof(source_bytes), 0, 1);
}

static void forget_a_region(void)
{
	sim_verbs.reg_mr(pd, target_bytes, 1, 0);
}

static void forget_a_device(void)
{
	sim_verbs.open_device(context->device);
}

static void forget_memory(void)
{
	process.system.alloc(&process.system, 1, 1);
}

static bool check(void (*act)(void), const char *expected)
{
	char output[512] = "";
	FILE *errors = tmpfile();
	int status = -1;

	sim_require(errors, "cannot make a temporary file");
	if (!fork()) {
		alarm(60);
		dup2(fileno(errors), STDERR_FILENO);
		set_up();
		act();
		sim_sleep(SL_SECOND);
		tear_down();
		_exit(0);
	}
	wait(&status);
	rewind(errors);
	output[fread(output, 1, sizeof(output) - 1, errors)] = '\0';
	fclose(errors);
	if (expected ? status && strstr(output, expected) : !status)
		return true;
	fprintf(stderr, "expected \"%s\", but got status %d and \"%s\"\n", expected ? expected : "",
	        status, output);
	return false;
}

int main(void)
{
	static const struct {
		void (*act)(void);
		const char *expected;
	} cases[] = {
		{ behave, NULL },
		{ overrun_send_queue, "overran a send queue" },
		{ overrun_completion_queue, "overran a completion queue" },
		{ overrun_by_flush, "overran a completion queue" },
		{ send_unbacked, "no receive posted" },
		{ use_wrong_local_key, "names no region" },
		{ write_past_the_end, "does not cover the range" },
		{ read_without_right, "lacks the access right" },
		{ change_in_flight, "while it was in flight" },
		{ deregister_in_flight, "destroys a memory region" },
		{ step_back, "bad state transition" },
		{ read_too_much, "reads in flight" },
		{ exceed_max_message, "above max_msg_sz" },
		{ forget_a_region, "destroys a protection domain" },
		{ forget_a_device, "device context undestroyed" },
		{ forget_memory, "leaked 1 bytes" },
	};
	unsigned failures = 0;

	for (size_t i = 0; i < SL_COUNT(cases); i++)
		failures += !check(cases[i].act, cases[i].expected);
	return failures != 0;
}

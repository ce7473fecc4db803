/* tcp.c: the device's table, its domain and its rail, and the sockets of the other files. */
#include <stdio.h>

#include "base/checksum.h"
#include "device/tcp/lane.h"

/* A quarter of the descriptors each for lanes and for datagrams, and the rest for the program. */
#define MOST_CONNECTIONS 512
#define FEWEST_CONNECTIONS 4
#define SHORTEST_TIMEOUT (2 * SL_SECOND)
#define LONGEST_TIMEOUT (10 * SL_SECOND)

static struct sl_tcp *tcp_of(struct sl_domain *domain)
{
	return SL_OWNER(domain, struct sl_tcp, base);
}

/* Sockets. */

static int poller_of(const struct sl_tcp_rail *rail, const struct sl_tcp_socket *socket)
{
	return socket->kind == SL_TCP_LANE ? rail->poller : rail->base.control_fd;
}

int sl_tcp_watch(struct sl_tcp_rail *rail, struct sl_tcp_socket *socket, int fd)
{
	const struct sl_system *system = rail->env->system;
	int status = fd < 0 ? fd
	                    : system->poller_add(system, poller_of(rail, socket), fd,
	                                         (uintptr_t)socket, false);

	socket->fd = status ? -1 : fd;
	socket->awaits_room = false;
	if (status && fd >= 0)
		rail->calls->close(fd);
	return status;
}

int sl_tcp_unwatch(struct sl_tcp_rail *rail, struct sl_tcp_socket *socket)
{
	int fd = socket->fd;

	rail->env->system->poller_remove(rail->env->system, poller_of(rail, socket), fd);
	socket->fd = -1;
	socket->awaits_room = false;
	return fd;
}

void sl_tcp_hang_up(struct sl_tcp_rail *rail, struct sl_tcp_socket *socket)
{
	if (socket->fd >= 0)
		rail->calls->close(sl_tcp_unwatch(rail, socket));
}

void sl_tcp_await_room(struct sl_tcp_rail *rail, struct sl_tcp_socket *socket, bool on)
{
	if (socket->awaits_room != on)
		rail->calls->await_room(poller_of(rail, socket), socket->fd, (uintptr_t)socket, on);
	socket->awaits_room = on;
}

int sl_tcp_read_fixed(struct sl_tcp_rail *rail, int fd, void *bytes, size_t size, uint8_t *have)
{
	ssize_t length = rail->calls->receive(
		fd, &(struct iovec){ (uint8_t *)bytes + *have, size - *have }, 1);

	if (length < 0)
		return (int)length;
	*have += (uint8_t)length;
	return *have == size ? 0 : -EAGAIN;
}

int sl_tcp_write_fixed(struct sl_tcp_rail *rail, int fd, void *bytes, size_t size)
{
	ssize_t length = rail->calls->send(fd, &(struct iovec){ bytes, size }, 1);

	return length < 0 ? (int)length : (size_t)length == size ? 0 : -EIO;
}

uint64_t sl_tcp_proof(uint64_t key, const struct sl_tcp_greeting *greeting, const uint64_t *field)
{
	uint64_t whole[2] = { key };

	return sl_siphash((const uint8_t *)whole, greeting,
	                  (size_t)((const char *)field - (const char *)greeting));
}

void sl_tcp_note_shortage(struct sl_tcp_rail *rail, int status)
{
	if ((status != -EMFILE && status != -ENFILE) || rail->told_no_descriptor)
		return;
	sl_warn(rail->env, "%s: a connection waits, since no descriptor is left; raise 'ulimit -n'",
	        rail->base.label);
	rail->told_no_descriptor = true;
}

/* The rail. */

static void close_rail(struct sl_rail *base)
{
	struct sl_tcp_rail *rail = sl_tcp_rail(base);
	const struct sl_system *system = rail->env->system;

	sl_tcp_couriers_tick(rail, SL_NEVER);
	sl_tcp_listeners_close(rail);
	system->close(system, base->wake_fd);
	system->close(system, base->control_fd);
	if (rail->poller != base->wake_fd)
		system->close(system, rail->poller);
	sl_free(rail->env, rail);
}

static void init_rail(struct sl_tcp_rail *rail, struct sl_tcp *tcp, const struct sl_rail_attr *attr)
{
	const struct sl_env *env = tcp->env;
	uint64_t share = sl_tcp_calls(env)->descriptor_limit() / 4;

	rail->base = (struct sl_rail){
		.ops = &sl_tcp_device,
		.id = SL_DEVICE_tcp,
		.up = true,
		.cq_room = UINT32_MAX,
		.cq_depth = UINT32_MAX,
		.max_sge = SL_MAX_SGE,
		.port = SL_STREAM_PORT,
		.max_transfer = 1024 * SL_MIB,
		.max_datagram = SL_DATAGRAM_MAX,
		.lanes_per_peer = 1,
		.connections =
			(uint32_t)SL_MIN(SL_MAX(share, FEWEST_CONNECTIONS), MOST_CONNECTIONS),
		.control_fd = env->system->poller_open(env->system),
		.wake_fd = env->system->poller_open(env->system),
		.listener.key = attr->key,
		.device = "tcp",
		.label = "TCP",
	};
	rail->env = env;
	rail->calls = sl_tcp_calls(env);
	rail->survey = &tcp->survey;
	rail->endpoint = attr->endpoint;
	rail->timeout =
		SL_MIN(SL_MAX(env->config.outage_limit / 4, SHORTEST_TIMEOUT), LONGEST_TIMEOUT);
	rail->poller = env->config.progress == SL_PROGRESS_THREAD
	                       ? env->system->poller_open(env->system)
	                       : rail->base.wake_fd;
	rail->packet_size = attr->packet_size;
	rail->last_number = (uint32_t)sl_random(env);
	sl_list_init_all(&rail->lanes, &rail->ready, &rail->completing, &rail->ailing,
	                 &rail->couriers, &rail->dials);
}

/* A job that did not ask for TCP may never need it, and can still call out. */
static int open_rail(struct sl_domain *domain, SL_UNUSED unsigned port,
                     const struct sl_rail_attr *attr, struct sl_rail **opened)
{
	struct sl_tcp *tcp = tcp_of(domain);
	struct sl_tcp_rail *rail = sl_zalloc(tcp->env, sizeof(*rail));
	int status = -ENOMEM;
	bool fatal, taken;

	if (rail) {
		init_rail(rail, tcp, attr);
		status = sl_tcp_listen(rail, !attr->unvisited);
	}
	taken = status == -EADDRINUSE ||
	        (status == -EACCES && tcp->env->config.tcp_ports.first != SL_AUTO);
	fatal = status && (!tcp->env->config.devices.automatic || status == -ENOMEM ||
	                   status == -EMFILE || status == -ENFILE);
	if (status)
		sl_log(tcp->env,
		       fatal   ? SLUICE_LOG_ERROR
		       : taken ? SLUICE_LOG_WARN
		               : SLUICE_LOG_INFO,
		       "cannot listen for TCP: %s; %s", strerror(-status),
		       taken ? "give SLUICE_TCP_PORTS a free port above 1023 for each endpoint on "
		               "the node"
		             : "check the job's memory and 'ulimit -n', or leave tcp out of "
		               "SLUICE_DEVICES");
	if (!fatal)
		*opened = &rail->base;
	else if (rail)
		close_rail(&rail->base);
	return fatal ? status : 0;
}

/* A progress thread is woken by each arrival at `wake_fd`. So with one, that is another poller,
 * which holds the lanes' only while nobody polls. */
static void arm(struct sl_rail *base)
{
	struct sl_tcp_rail *rail = sl_tcp_rail(base);
	const struct sl_system *system = rail->env->system;

	rail->polled_at = 0;
	if (!rail->armed && base->wake_fd != rail->poller)
		rail->armed = !system->poller_add(system, base->wake_fd, rail->poller, 0, false);
}

static void disarm(struct sl_rail *base, SL_UNUSED bool may_sleep)
{
	struct sl_tcp_rail *rail = sl_tcp_rail(base);

	rail->polled_at = 0;
	if (rail->armed)
		rail->env->system->poller_remove(rail->env->system, base->wake_fd, rail->poller);
	rail->armed = false;
}

static bool next_event(struct sl_rail *base, struct sl_rail_event *event)
{
	struct sl_tcp_rail *rail = sl_tcp_rail(base);
	uint64_t now = sl_now(rail->env);

	rail->polled_at = 0;
	if (sl_tcp_next_failure(rail, now, event))
		return true;
	sl_tcp_dials_tick(rail, now);
	sl_tcp_couriers_tick(rail, now);
	sl_tcp_listeners_tick(rail, now);
	return false;
}

/* The domain. */

static int open_domain(const struct sl_env *env, struct sl_domain **domain, char *why,
                       size_t why_size)
{
	struct sl_tcp *tcp = sl_zalloc(env, sizeof(*tcp));
	int status = -ENOMEM;

	snprintf(why, why_size, "there is no memory to open the TCP device");
	if (tcp)
		status = sl_tcp_survey(env, &tcp->survey, why, why_size);
	if (!status) {
		tcp->base.ops = &sl_tcp_device;
		tcp->base.port_count = 1;
		tcp->env = env;
		*domain = &tcp->base;
		return 0;
	}
	sl_free(env, tcp);
	if (status == -ENODEV && (env->config.devices.automatic || !env->config.devices.tcp)) {
		sl_info(env, "using no TCP: %s", why);
		return 0;
	}
	sl_error(env, "%s", why);
	return status;
}

static void close_domain(struct sl_domain *domain)
{
	sl_free(tcp_of(domain)->env, tcp_of(domain));
}

/* The rails held everything. */
static void suspend(SL_UNUSED struct sl_domain *domain)
{
}

/* The process may have moved to another host. */
static int resume(struct sl_domain *domain)
{
	struct sl_tcp *tcp = tcp_of(domain);
	char why[1024];
	int status = sl_tcp_survey(tcp->env, &tcp->survey, why, sizeof(why));

	if (!status || tcp->env->config.devices.automatic)
		return 0;
	sl_error(tcp->env, "cannot resume on %s: %s", "tcp", why);
	return status;
}

static int alloc(struct sl_memory_source source, size_t length, SL_UNUSED unsigned access,
                 struct sl_memory *memory)
{
	memory->base = sl_zalloc(tcp_of(source.domain)->env, length);
	return memory->base ? 0 : -ENOMEM;
}

static void free_memory(struct sl_domain *domain, void *base, SL_UNUSED struct sl_keys *keys)
{
	sl_free(tcp_of(domain)->env, base);
}

static void report_refusal(struct sl_domain *domain, size_t length, SL_UNUSED int error)
{
	sl_error(tcp_of(domain)->env,
	         "cannot allocate %zu bytes of buffers; check the job's memory", length);
}

const struct sl_device sl_tcp_device = {
	.name = "tcp",
	.caps = SL_CAP_STREAM | SL_CAP_FAILOVER,
	.vbuf_size = 16 * SL_KIB + 2 * (size_t)SL_CACHE_LINE,
	.vbuf_max = 2048,
	.ring_slot_size = SL_CACHE_LINE,
	.open_domain = open_domain,
	.close_domain = close_domain,
	.open_rail = open_rail,
	.alloc = alloc,
	.free = free_memory,
	.report_refusal = report_refusal,
	.send_datagram = sl_tcp_send_datagram,
	.receive_datagram = sl_tcp_receive_datagram,
	.open_lane = sl_tcp_open_lane,
	.connect_lane = sl_tcp_connect_lane,
	.close_lane = sl_tcp_close_lane,
	.arm = arm,
	.disarm = disarm,
	.close = close_rail,
	.suspend = suspend,
	.resume = resume,
	.next_event = next_event,
	.admit = sl_tcp_admit,
	.silence = sl_tcp_silence,
	.serve = sl_tcp_serve,
	.serves = sl_tcp_serves,
};

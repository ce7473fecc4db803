/* meeting.c: how the members find their leader, under any launcher. */
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <netdb.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <unistd.h>

#include "../../common/tcp.h"
#include "allocation.h"
#include "base/checksum.h"

#define LONGEST_MESSAGE (1 << 20)
#define GREETING_SECONDS 3
#define BETWEEN_TRIES 200000

struct hearing {
	int sock;
	uint64_t deadline;
	size_t length;
};

uint64_t sl_in_seconds(unsigned seconds)
{
	return sl_linux.now(&sl_linux) + seconds * SL_SECOND;
}

static bool is_readable(int sock, uint64_t deadline)
{
	const uint64_t left = deadline - SL_MIN(deadline, sl_in_seconds(0));

	return poll(&(struct pollfd){ sock, POLLIN, 0 }, 1,
	            deadline == SL_NEVER ? -1 : (int)(left / SL_MILLISECOND)) > 0;
}

bool sl_tell(int sock, json_t *message)
{
	char *text = sl_must(json_dumps(message, JSON_COMPACT));
	const bool sent = send(sock, text, strlen(text), MSG_NOSIGNAL) == (ssize_t)strlen(text);

	free(text);
	json_decref(message);
	return sent;
}

/* The two ends take turns, so whatever has come belongs to one message. */
static size_t read_more(void *buffer, size_t size, void *argument)
{
	struct hearing *hearing = argument;
	const ssize_t length =
		hearing->length < LONGEST_MESSAGE && is_readable(hearing->sock, hearing->deadline)
			? recv(hearing->sock, buffer, size, 0)
			: 0;

	hearing->length += (size_t)SL_MAX(length, 0);
	return (size_t)SL_MAX(length, 0);
}

json_t *sl_hear(int sock, uint64_t deadline)
{
	return json_load_callback(read_more, &(struct hearing){ sock, deadline, 0 },
	                          JSON_DISABLE_EOF_CHECK, NULL);
}

static const char *name_of(const struct sl_allocation *allocation)
{
	return *allocation->job.run ? allocation->job.run : allocation->job.id;
}

static char *card_name(const struct sl_allocation *allocation)
{
	return sl_format(".sluice-allocation.%08" PRIx32,
	                 sl_crc32c(0, name_of(allocation), strlen(name_of(allocation))));
}

/* Listing the folder makes a network file system forget that the card was not there. */
static json_t *read_card(const struct sl_allocation *allocation)
{
	char *name = card_name(allocation);
	json_t *card;

	close(open(".", O_RDONLY | O_DIRECTORY | O_CLOEXEC));
	card = allocation->leader
	               ? json_pack("{so ss ss}", "host", sl_text_value(allocation->leader), "port",
	                           allocation->port, "secret", name_of(allocation))
	               : json_load_file(name, 0, NULL);
	free(name);
	return card;
}

/* Returns the leader's answer, or NULL. A card may be that of an earlier run, which was killed. */
static json_t *knock(const json_t *card, json_t *description, int *sock, const char **why)
{
	json_t *answer = NULL;

	*sock = sl_tcp_connect_to(sl_text_in(card, "host"), sl_text_in(card, "port"), why);
	if (*sock < 0)
		return NULL;
	*why = "it does not take us in";
	json_object_set(description, "secret", json_object_get(card, "secret"));
	if (sl_tell(*sock, json_incref(description)))
		answer = sl_hear(*sock, sl_in_seconds(10 * GREETING_SECONDS));
	/* The leader says no more before we do. */
	if (!sl_flag_in(answer, "stay") || !sl_tell(*sock, json_object())) {
		close(*sock);
		*sock = -1;
	}
	return answer;
}

int sl_join(const struct sl_allocation *allocation, json_t *description)
{
	const uint64_t deadline = sl_in_seconds(allocation->patience);
	json_t *card = NULL, *answer = NULL;
	const char *why = "";
	int sock = -1;

	for (; !answer && sl_in_seconds(0) < deadline; usleep(answer ? 0 : BETWEEN_TRIES)) {
		json_t *newer = read_card(allocation);

		if (newer) {
			json_decref(card);
			card = newer;
			answer = knock(card, description, &sock, &why);
		}
	}
	if (!card)
		sl_die("%s sees no card from rank 0; start in a folder that all nodes share, or "
		       "give "
		       "--leader with rank 0's node",
		       sl_text_in(description, "node"));
	if (!answer)
		sl_say("%s cannot reach rank 0 at %s, port %s: %s; check the firewall, and "
		       "--leader",
		       sl_text_in(description, "node"), sl_text_in(card, "host"),
		       sl_text_in(card, "port"), why);
	/* Rank 0 fails the check. A launcher that saw a failure here would end it before its
	 * verdict. */
	json_decref(answer);
	json_decref(card);
	return sock;
}

static void write_card(const char *name, int listener, const char *host, const char *secret)
{
	struct sockaddr_storage address;
	socklen_t length = sizeof(address);
	char port[NI_MAXSERV] = "";
	json_t *card;
	int fd;

	getsockname(listener, (struct sockaddr *)&address, &length);
	getnameinfo((struct sockaddr *)&address, length, NULL, 0, port, sizeof(port),
	            NI_NUMERICSERV);
	card = json_pack("{ss ss ss}", "host", host, "port", port, "secret", secret);
	unlink(name);
	fd = open(name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
	if (fd < 0 || json_dumpfd(card, fd, 0) || close(fd))
		sl_die("cannot leave a card for the other nodes in the working directory: %m; "
		       "start in a "
		       "writable folder that they share, or give --leader with rank 0's node");
	json_decref(card);
}

/* Launchers start a rank on each core unless they are told otherwise. The first on a node stays. */
static bool admit(int sock, json_t *hello, json_t *nodes, json_t *names)
{
	bool stays = !json_object_get(names, sl_text_in(hello, "node"));
	json_t *answer = NULL;

	if (sl_tell(sock, json_pack("{sb}", "stay", stays)) && stays)
		answer = sl_hear(sock, sl_in_seconds(10 * GREETING_SECONDS));
	if (!answer) {
		close(sock);
		return !stays;
	}
	json_decref(answer);
	sl_add_to(names, sl_text_in(hello, "node"), 1);
	json_object_del(hello, "secret");
	json_object_set_new(hello, "socket", json_integer(sock));
	json_array_append(nodes, hello);
	return true;
}

static void allow_all_descriptors(void)
{
	struct rlimit limit;

	getrlimit(RLIMIT_NOFILE, &limit);
	limit.rlim_cur = limit.rlim_max;
	setrlimit(RLIMIT_NOFILE, &limit);
}

json_t *sl_gather(const struct sl_allocation *allocation, json_t *nodes)
{
	const uint64_t deadline = sl_in_seconds(allocation->patience);
	const char *host = sl_text_in(json_array_get(nodes, 0), "node");
	const int ranks = allocation->job.ranks;
	const char *why;
	const int listener =
		sl_tcp_listen_on(NULL, allocation->leader ? allocation->port : "0", &why);
	char *name = card_name(allocation);
	char *secret = allocation->leader ? sl_format("%s", name_of(allocation))
	                                  : sl_format("%016" PRIx64, sl_linux.random(&sl_linux));
	bool *present = sl_must(calloc((size_t)ranks, sizeof(*present)));
	json_t *names = json_pack("{si}", host, 1), *absent = json_array();

	if (listener < 0)
		sl_die("cannot listen for the other nodes: %s; choose a port with --leader "
		       "HOST:PORT",
		       why);
	allow_all_descriptors();
	if (!allocation->leader)
		write_card(name, listener, host, secret);
	for (int missing = ranks - 1; missing && is_readable(listener, deadline);) {
		const int sock = accept4(listener, NULL, NULL, SOCK_CLOEXEC);
		json_t *hello = sock < 0 ? NULL : sl_hear(sock, sl_in_seconds(GREETING_SECONDS));
		const json_int_t rank = sl_rank_in(hello);

		if (sock < 0 && errno == EMFILE)
			sl_die("cannot take more nodes: %m; raise 'ulimit -n'");
		if (rank > 0 && rank < ranks && !present[rank] &&
		    sl_has_text(hello, "secret", secret))
			missing -= present[rank] = admit(sock, hello, nodes, names);
		else
			close(sock);
		json_decref(hello);
	}
	if (!allocation->leader)
		unlink(name);
	for (int rank = 1; rank < ranks; rank++)
		if (!present[rank])
			json_array_append_new(absent, json_integer(rank));
	if (json_array_size(absent))
		fprintf(stderr, "going on without %zu of them\n", json_array_size(absent));
	close(listener);
	json_decref(names);
	free(present);
	free(secret);
	free(name);
	return absent;
}

/* Two processes swap their addresses over a socket, then pass a counter to and fro.
 *
 *   cc ping-pong.c -o ping-pong $(pkg-config --cflags --libs sluice)
 *   ./ping-pong              both players on this host
 *   ./ping-pong PORT         waits for the other player
 *   ./ping-pong PORT HOST    joins the one that waits on HOST
 *
 * This file is both C and C++.
 */
#ifndef _GNU_SOURCE
#define _GNU_SOURCE
#endif
#include <errno.h>
#include <netdb.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <sluice.h>

enum {
	ROUND_TRIPS = 1000,
	BALL_TAG = 7
};

/* Sluice's calls return a negative errno when they fail. */
static int must(int result, const char *what)
{
	if (result < 0) {
		fprintf(stderr, "ping-pong: %s: %s\n", what, strerror(-result));
		exit(1);
	}
	return result;
}

static int must_call(int result, const char *what)
{
	return must(result < 0 ? -errno : result, what);
}

/* Connects to the host, or with none, waits for a connection. */
static int meet(const char *port, const char *host)
{
	struct addrinfo hints, *address;
	int sock, error;

	memset(&hints, 0, sizeof(hints));
	hints.ai_family = AF_INET;
	hints.ai_socktype = SOCK_STREAM;
	hints.ai_flags = AI_PASSIVE;
	error = getaddrinfo(host, port, &hints, &address);
	if (error) {
		fprintf(stderr, "ping-pong: %s\nUsage: ping-pong [PORT [HOST]]\n",
		        gai_strerror(error));
		exit(2);
	}
	sock = must_call(socket(AF_INET, SOCK_STREAM, 0), "socket");
	if (host) {
		must_call(connect(sock, address->ai_addr, address->ai_addrlen), "connect");
	} else {
		const int listener = sock;

		must_call(bind(listener, address->ai_addr, address->ai_addrlen), "bind");
		must_call(listen(listener, 1), "listen");
		sock = must_call(accept(listener, NULL, NULL), "accept");
		close(listener);
	}
	freeaddrinfo(address);
	return sock;
}

/* An address is plain bytes, which may travel by any means. */
static sluice_peer swap_addresses(sluice_endpoint *endpoint, int sock)
{
	char address[SLUICE_ADDRESS_SIZE];
	sluice_peer peer;

	must(sluice_endpoint_address(endpoint, address), "sluice_endpoint_address");
	if (send(sock, address, sizeof(address), MSG_NOSIGNAL) != SLUICE_ADDRESS_SIZE ||
	    recv(sock, address, sizeof(address), MSG_WAITALL) != SLUICE_ADDRESS_SIZE)
		must(-ECONNRESET, "swapping addresses");
	must(sluice_peer_add(endpoint, address, &peer), "sluice_peer_add");
	return peer;
}

/* Polling is also what moves messages along. */
static void await_completion(sluice_endpoint *endpoint)
{
	struct sluice_completion completion;

	while (!must(sluice_poll(endpoint, &completion, 1, sizeof(completion)), "sluice_poll"))
		;
	must(completion.status, completion.flags & SLUICE_SEND ? "a send" : "a receive");
}

static void play(int sock, int side)
{
	sluice_context *context;
	sluice_endpoint *endpoint;
	sluice_peer peer;
	int ball = 0;

	must(sluice_context_open(NULL, &context), "sluice_context_open");
	must(sluice_endpoint_open(context, NULL, &endpoint), "sluice_endpoint_open");
	peer = swap_addresses(endpoint, sock);

	for (int stroke = 0; stroke < 2 * ROUND_TRIPS; stroke++) {
		if (stroke % 2 == side) {
			ball++;
			must(sluice_send(endpoint, peer, &ball, sizeof(ball), BALL_TAG, 0, 0, NULL),
			     "sluice_send");
		} else {
			must(sluice_recv(endpoint, peer, &ball, sizeof(ball), BALL_TAG, 0, 0, NULL),
			     "sluice_recv");
		}
		await_completion(endpoint);
	}
	printf("player %d: the ball was hit %d times\n", side, ball);

	must(sluice_endpoint_close(endpoint), "sluice_endpoint_close");
	must(sluice_context_close(context), "sluice_context_close");
}

int main(int argc, char *argv[])
{
	int pair[2], side, status = 0;

	if (argc > 1) {
		play(meet(argv[1], argv[2]), argc > 2);
		return 0;
	}
	/* A context has a thread, so each process opens its own after the fork. */
	must_call(socketpair(AF_UNIX, SOCK_STREAM, 0, pair), "socketpair");
	side = must_call(fork(), "fork") == 0;
	close(pair[!side]);
	play(pair[side], side);
	if (side == 0)
		must_call(wait(&status), "wait");
	return status != 0;
}

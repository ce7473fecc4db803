/* boards.c: finds the boards in /proc. A process can write anything there, so each is checked. */
#include <dirent.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "../common/tool.h"
#include "base/checksum.h"
#include "top.h"

#define LINK "/memfd:" SL_BOARD_NAME " (deleted)"
#define MOST_WAITS ((size_t)SL_BOARD_KINDS * SL_BOARD_WAITS_OF_A_KIND)
/* A read fails only if it overlaps a write, which takes microseconds. */
#define TRIES 20
#define BETWEEN_TRIES 1000

enum finding {
	NOTHING,
	SOUND,
	OTHER_FORMAT
};

static enum finding read_board(int fd, struct sl_board *board)
{
	for (int tries = 0; tries < TRIES; tries++, usleep(BETWEEN_TRIES)) {
		const ssize_t length =
			pread(fd, board, sl_board_size(SL_BOARD_PEERS, MOST_WAITS), 0);
		size_t size;

		if (length < (ssize_t)offsetof(struct sl_board, peer_count))
			return NOTHING;
		if (board->format != SL_BOARD_FORMAT)
			return OTHER_FORMAT;
		size = sl_board_size(board->peer_count, board->wait_count);
		if (size <= (size_t)length &&
		    board->checksum == sl_crc32c(0, &board->format, size - sizeof(board->checksum)))
			return SOUND;
	}
	return NOTHING;
}

static enum finding open_board(int folder, const char *name, struct sl_board *board)
{
	enum finding finding = NOTHING;
	char link[sizeof(LINK) + 1] = "";
	struct stat status;
	int fd;

	if (readlinkat(folder, name, link, sizeof(link) - 1) < 0 || strcmp(link, LINK) != 0)
		return NOTHING;
	fd = openat(folder, name, O_RDONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
	if (fd < 0)
		return NOTHING;
	if (!fstat(fd, &status) && S_ISREG(status.st_mode))
		finding = read_board(fd, board);
	close(fd);
	return finding;
}

/* Returns the pid that the process itself sees: the last of its namespaces. */
static long read_status(long pid, bool *stopped)
{
	char *path = sl_format("/proc/%ld/status", pid), *line = NULL;
	FILE *file = fopen(path, "re");
	size_t size = 0;

	while (file && getline(&line, &size, file) > 0) {
		if (!strncasecmp(line, "State:\tt", strlen("State:\tt")))
			*stopped = true;
		if (!strncmp(line, "NSpid:\t", strlen("NSpid:\t")))
			pid = strtol(strrchr(line, '\t'), NULL, 10);
	}
	if (file)
		fclose(file);
	free(line);
	free(path);
	return pid;
}

/* Returns whether it has a board that we cannot read. */
static bool look_at(long pid, json_t *processes, struct sl_board *board)
{
	char *path = sl_format("/proc/%ld/fd", pid);
	DIR *dir = opendir(path);
	json_t *process = NULL;
	bool foreign = false, stopped = false;

	free(path);
	for (const struct dirent *entry; dir && (entry = readdir(dir));) {
		const enum finding finding = open_board(dirfd(dir), entry->d_name, board);

		foreign |= finding == OTHER_FORMAT;
		if (finding != SOUND || read_status(pid, &stopped) != board->pid)
			continue;
		if (!process)
			json_array_append_new(processes,
			                      process = json_pack("{sI}", "pid", (json_int_t)pid));
		sl_describe_board(process, board, stopped);
	}
	if (dir)
		closedir(dir);
	return foreign;
}

unsigned sl_find_processes(json_t *processes)
{
	struct sl_board *board = sl_must(calloc(1, sl_board_size(SL_BOARD_PEERS, MOST_WAITS)));
	DIR *proc = opendir("/proc");
	unsigned foreign = 0;

	if (!proc)
		sl_die("cannot list /proc: %m; mount it");
	for (const struct dirent *entry; (entry = readdir(proc));) {
		const long pid = strtol(entry->d_name, NULL, 10);

		foreign += pid > 0 && look_at(pid, processes, board);
	}
	closedir(proc);
	free(board);
	return foreign;
}

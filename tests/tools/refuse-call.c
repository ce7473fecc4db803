/* refuse-call CALL COMMAND...: runs a command in which one system call fails with EPERM, as it
 * does under a container's seccomp profile. */
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "../runner/refuse.h"

static const struct {
	const char *name;
	unsigned number;
} calls[] = {
	{ "process_vm_readv", SYS_process_vm_readv },
	{ "process_vm_writev", SYS_process_vm_writev },
	{ "userfaultfd", SYS_userfaultfd },
};

static int run_without(unsigned call, char *const command[])
{
	if (refuse_call(call))
		execvp(command[0], command);
	perror("refuse-call");
	return 126;
}

int main(int argc, char *argv[])
{
	for (size_t i = 0; argc > 2 && i < sizeof(calls) / sizeof(*calls); i++)
		if (!strcmp(argv[1], calls[i].name))
			return run_without(calls[i].number, argv + 2);
	fputs("Usage: refuse-call process_vm_readv|process_vm_writev|userfaultfd COMMAND...\n",
	      stderr);
	return 2;
}

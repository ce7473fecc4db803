/* A launcher that keeps, in the file that it is given, the number of SIGRTMIN and SIGINT that it
 * has had. SIGRTMIN + 1 makes it call the number final. */
#include <signal.h>
#include <stdio.h>

int main(int argc, char **argv)
{
	sigset_t counted;
	int count = 0;

	sigemptyset(&counted);
	sigaddset(&counted, SIGINT);
	sigaddset(&counted, SIGRTMIN);
	sigaddset(&counted, SIGRTMIN + 1);
	sigprocmask(SIG_BLOCK, &counted, NULL);
	for (int number = 0; argc == 2; count += number != SIGRTMIN + 1) {
		FILE *file = fopen(argv[1], "w");

		if (!file)
			break;
		fprintf(file, "%d%s\n", count, number == SIGRTMIN + 1 ? " in all" : "");
		fclose(file);
		sigwait(&counted, &number);
	}
	return 1;
}

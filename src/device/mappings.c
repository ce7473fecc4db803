/* mappings.c: reads /proc/self/maps. */
#include "device/mappings.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* `text` is what follows the addresses: " rw-p OFFSET DEVICE INODE NAME". */
static void parse_details(const char *text, struct sl_mapping *mapping)
{
	char mode[5] = "", inode[2] = "";
	int name = 0;

	if (sscanf(text, " %4s %*s %*s %1s%*[0-9 ]%n", mode, inode, &name) != 2)
		return;
	mapping->readable = mode[0] == 'r';
	mapping->writable = mode[1] == 'w';
	/* MAP_HUGETLB is backed by a file that nobody can open. */
	mapping->private_anonymous =
		mode[3] == 'p' &&
		(inode[0] == '0' || !strcmp(text + name, "/anon_hugepage (deleted)\n"));
}

int sl_mappings_visit(struct sl_extent range, void (*visit)(const struct sl_mapping *, void *),
                      void *argument)
{
	FILE *file = fopen("/proc/self/maps", "re");
	char *line = NULL, *rest;
	size_t size = 0;
	int error = 0;

	if (!file)
		return -errno;
	for (struct sl_mapping mapping = { 0 }; mapping.extent.end < range.end;) {
		if (getline(&line, &size, file) < 0) {
			error = feof(file) ? 0 : -errno;
			break;
		}
		mapping = (struct sl_mapping){ .extent.start = strtoul(line, &rest, 16) };
		mapping.extent.end = strtoul(rest + 1, &rest, 16);
		if (mapping.extent.end > range.start && mapping.extent.start < range.end) {
			parse_details(rest, &mapping);
			visit(&mapping, argument);
		}
	}
	free(line);
	fclose(file);
	return error;
}

static void join(const struct sl_mapping *next, void *argument)
{
	struct sl_mapping *whole = argument;

	if (next->extent.start > whole->extent.end)
		return;
	whole->extent.start = SL_MIN(whole->extent.start, next->extent.start);
	whole->extent.end = next->extent.end;
	whole->readable &= next->readable;
	whole->writable &= next->writable;
	whole->private_anonymous &= next->private_anonymous;
}

int sl_mappings_around(struct sl_extent range, struct sl_mapping *whole)
{
	int error;

	*whole = (struct sl_mapping){ { range.start, range.start }, true, true, true };
	error = sl_mappings_visit(range, join, whole);
	return !error && whole->extent.end < range.end ? -EFAULT : error;
}

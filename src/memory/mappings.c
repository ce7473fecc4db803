/* mappings.c: asks /proc/self/maps, by address where the kernel can and line by line elsewhere. */
#include "memory/mappings.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>

/* MAP_HUGETLB is backed by this file, which nobody can open. */
#define HUGE_PAGES "/anon_hugepage (deleted)"

/* PROCMAP_QUERY of Linux 6.11, which the headers at hand may not know. */
struct query {
	uint64_t size, query_flags, address;
	uint64_t start, end, flags, page_size, offset, inode;
	uint32_t major, minor, name_size, build_id_size;
	uint64_t name, build_id;
};

#define QUERY _IOWR('f', 17, struct query)
enum {
	QUERY_READABLE = 1,
	QUERY_WRITABLE = 2,
	QUERY_SHARED = 8,
	QUERY_OR_NEXT = 16,
};

/* Each of the two ways finds the first mapping that ends after `address`, or returns -ENOENT. */

static int ask_for_next(FILE *maps, uintptr_t address, struct sl_mapping *mapping)
{
	char name[sizeof(HUGE_PAGES)] = "";
	struct query query = { .size = sizeof(query),
		               .query_flags = QUERY_OR_NEXT,
		               .address = address,
		               .name = (uintptr_t)name,
		               .name_size = sizeof(name) };
	int failed = ioctl(fileno(maps), QUERY, &query);

	if (failed && errno == ENAMETOOLONG) {
		query.name = query.name_size = 0;
		failed = ioctl(fileno(maps), QUERY, &query);
	}
	*mapping = (struct sl_mapping){
		.extent = { query.start, query.end },
		.kind.readable = query.flags & QUERY_READABLE,
		.kind.writable = query.flags & QUERY_WRITABLE,
		.kind.private_anonymous = !(query.flags & QUERY_SHARED) &&
		                          (!query.inode || !strcmp(name, HUGE_PAGES)),
		.kind.huge = !strcmp(name, HUGE_PAGES),
	};
	return failed ? -errno : 0;
}

/* `text` is what follows the addresses: " rw-p OFFSET DEVICE INODE NAME". */
static void parse_details(const char *text, struct sl_mapping *mapping)
{
	char mode[5] = "", inode[2] = "";
	int name = 0;

	if (sscanf(text, " %4s %*s %*s %1s%*[0-9 ]%n", mode, inode, &name) != 2)
		return;
	mapping->kind.readable = mode[0] == 'r';
	mapping->kind.writable = mode[1] == 'w';
	mapping->kind.huge = !strcmp(text + name, HUGE_PAGES "\n");
	mapping->kind.private_anonymous = mode[3] == 'p' && (inode[0] == '0' || mapping->kind.huge);
}

static int read_to_next(FILE *maps, uintptr_t address, struct sl_mapping *mapping)
{
	char *line = NULL, *rest;
	size_t size = 0;
	int error = -ENOENT;

	while (error && getline(&line, &size, maps) > 0) {
		*mapping = (struct sl_mapping){ .extent.start = strtoul(line, &rest, 16) };
		mapping->extent.end = strtoul(rest + 1, &rest, 16);
		if (mapping->extent.end > address) {
			parse_details(rest, mapping);
			error = 0;
		}
	}
	free(line);
	return error && !feof(maps) ? -EIO : error;
}

int sl_mappings_visit(struct sl_extent range, void (*visit)(const struct sl_mapping *, void *),
                      void *argument)
{
	int (*next)(FILE *, uintptr_t, struct sl_mapping *) = ask_for_next;
	FILE *maps = fopen("/proc/self/maps", "re");
	struct sl_mapping mapping;
	int error;

	if (!maps)
		return -errno;
	error = next(maps, range.start, &mapping);
	if (error && error != -ENOENT) {
		next = read_to_next;
		error = next(maps, range.start, &mapping);
	}
	while (!error && mapping.extent.start < range.end) {
		visit(&mapping, argument);
		if (mapping.extent.end >= range.end)
			break;
		error = next(maps, mapping.extent.end, &mapping);
	}
	fclose(maps);
	return error == -ENOENT ? 0 : error;
}

static void join(const struct sl_mapping *next, void *argument)
{
	struct sl_mapping *whole = argument;

	if (next->extent.start > whole->extent.end)
		return;
	whole->extent.start = SL_MIN(whole->extent.start, next->extent.start);
	whole->extent.end = next->extent.end;
	whole->kind.readable &= next->kind.readable;
	whole->kind.writable &= next->kind.writable;
	whole->kind.private_anonymous &= next->kind.private_anonymous;
	whole->kind.huge &= next->kind.huge;
}

int sl_mappings_around(struct sl_extent range, struct sl_mapping *whole)
{
	int error;

	*whole = (struct sl_mapping){ { range.start, range.start }, { true, true, true, true } };
	error = sl_mappings_visit(range, join, whole);
	return !error && whole->extent.end < range.end ? -EFAULT : error;
}

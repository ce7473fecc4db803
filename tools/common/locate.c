#include "locate.h"

#include <libgen.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static bool join(char path[PATH_MAX], const char *dir, const char *name)
{
	return snprintf(path, PATH_MAX, "%s/%s", dir, name) < PATH_MAX;
}

bool sl_provider_in(const char *dir, char found[PATH_MAX])
{
	char file[PATH_MAX];

	return join(file, dir, SL_PROVIDER_FILE) && !access(file, R_OK) && realpath(dir, found);
}

/* Drops the leading slashes of *@path and returns the length of the name that follows. */
static size_t next_name(const char **path)
{
	*path += strspn(*path, "/");
	return strcspn(*path, "/");
}

/* Walks from @tool_dir the way that led from bindir to the provider when we were configured. */
static bool installed_dir(const char *tool_dir, char dir[PATH_MAX])
{
	const char *from = SL_BINDIR, *to = SL_PROVIDERDIR;
	char base[PATH_MAX], *parent = base;
	size_t len;

	while ((len = next_name(&from)) && len == next_name(&to) && !strncmp(from, to, len)) {
		from += len;
		to += len;
	}
	snprintf(base, sizeof(base), "%s", tool_dir);
	for (; (len = next_name(&from)); from += len)
		parent = dirname(parent);
	return join(dir, parent, to + strspn(to, "/"));
}

bool sl_locate_provider(char found[PATH_MAX])
{
	/* Libtool runs an uninstalled program from tools/.libs. */
	static const char *const build_tree[] = { "../src/hosts/libfabric/.libs",
		                                  "../../src/hosts/libfabric/.libs" };
	char self[PATH_MAX], expected[PATH_MAX] = SL_PROVIDERDIR, dir[PATH_MAX];

	if (realpath("/proc/self/exe", self)) {
		const char *tool_dir = dirname(self);

		if (installed_dir(tool_dir, expected) && sl_provider_in(expected, found))
			return true;
		for (size_t i = 0; i < sizeof(build_tree) / sizeof(*build_tree); i++)
			if (join(dir, tool_dir, build_tree[i]) && sl_provider_in(dir, found))
				return true;
	}
	if (sl_provider_in(SL_PROVIDERDIR, found))
		return true;
	memcpy(found, expected, PATH_MAX);
	return false;
}

#include "locate.h"

#include <libgen.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* conda and Spack rewrite the configured folders in the installed file. They are read through
 * volatile pointers, so that the compiler builds in neither their lengths nor their letters. */
static const char *const volatile bindir = SL_BINDIR;

const struct sl_module sl_provider = { SL_PROVIDER_FILE, SL_PROVIDERDIR,
	                               "src/hosts/libfabric/.libs" };
const struct sl_module sl_components = { "mca_pml_sluice.so", SL_COMPONENTDIR,
	                                 "src/hosts/ompi/.libs" };

static bool join(char path[PATH_MAX], const char *dir, const char *name)
{
	return snprintf(path, PATH_MAX, "%s/%s", dir, name) < PATH_MAX;
}

bool sl_module_in(const struct sl_module *module, const char *dir, char found[PATH_MAX])
{
	char file[PATH_MAX];

	return join(file, dir, module->file) && !access(file, R_OK) && realpath(dir, found);
}

/* Drops the leading slashes of *@path and returns the length of the name that follows. */
static size_t next_name(const char **path)
{
	*path += strspn(*path, "/");
	return strcspn(*path, "/");
}

/* Walks from @tool_dir the way that led from bindir to @to when we were configured. */
static bool installed_dir(const char *tool_dir, const char *to, char dir[PATH_MAX])
{
	const char *from = bindir;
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

bool sl_locate(const struct sl_module *module, char found[PATH_MAX])
{
	/* Libtool runs an uninstalled program from tools/.libs. */
	static const char *const build_tops[] = { "..", "../.." };
	char self[PATH_MAX], expected[PATH_MAX], top[PATH_MAX], dir[PATH_MAX];

	snprintf(expected, sizeof(expected), "%s", module->installed_dir);
	if (realpath("/proc/self/exe", self)) {
		const char *tool_dir = dirname(self);

		if (installed_dir(tool_dir, module->installed_dir, expected) &&
		    sl_module_in(module, expected, found))
			return true;
		for (size_t i = 0; i < sizeof(build_tops) / sizeof(*build_tops); i++)
			if (join(top, tool_dir, build_tops[i]) &&
			    join(dir, top, module->build_dir) && sl_module_in(module, dir, found))
				return true;
	}
	if (sl_module_in(module, module->installed_dir, found))
		return true;
	memcpy(found, expected, PATH_MAX);
	return false;
}

bool sl_find_program(const char *name, char found[PATH_MAX])
{
	const char *dir = getenv("PATH");
	char path[PATH_MAX];

	if (strchr(name, '/'))
		return realpath(name, found);
	for (size_t len; dir && *dir; dir += len + (dir[len] == ':')) {
		len = strcspn(dir, ":");
		if (snprintf(path, sizeof(path), "%.*s/%s", (int)len, dir, name) < PATH_MAX &&
		    !access(path, X_OK))
			return realpath(path, found);
	}
	return false;
}

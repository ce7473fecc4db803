/* loader.c: the files that Open MPI opens, mca_pml_sluice.so and mca_osc_sluice.so.
 *
 * Open MPI's structs differ between releases and configurations, and its own loader does not check.
 * So this one, which needs none of its headers, looks through Sluice's builds for one that fits and
 * shows that build's components as its own. If none does, it shows components that decline.
 */
#include <dlfcn.h>
#include <glob.h>
#include <libgen.h>
#include <limits.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "hosts/ompi/build.h"
#include "sluice.h"

/* Open MPI drops a component that answers this, and says nothing. */
#define NOT_AVAILABLE (-16)

/* Every component starts so, in version 2.1 of the component architecture. */
union component {
	struct {
		struct sl_ompi_release architecture;
		char project[16];
		struct sl_ompi_release project_version;
		char framework[32];
		struct sl_ompi_release framework_version;
		char name[64];
		struct sl_ompi_release version;
		int (*open)(void);
	};
	char whole[SL_OMPI_COMPONENT_MAX];
};

static struct sl_ompi_release host;
static char last_misfit[512];

static int decline(void)
{
	return NOT_AVAILABLE;
}

/* A job that names the component ends now, with whichever rank is first. Any other goes on. */
static int decline_and_explain(void)
{
	const char *named = getenv("OMPI_MCA_pml"), *rank = getenv("PMIX_RANK");
	const char *const *install_dirs = dlsym(RTLD_DEFAULT, "opal_install_dirs");
	const char *prefix = install_dirs && *install_dirs ? *install_dirs : "PREFIX";
	const bool fatal = named && strstr(named, "sluice");

	if (fatal || !rank || !strcmp(rank, "0"))
		sluice_log(
			fatal ? SLUICE_LOG_ERROR : SLUICE_LOG_WARN,
			"Sluice has no components for this Open MPI %d.%d.%d%s; to build them, run "
			"this in Sluice's source: scripts/ompi-headers %s && ./configure "
			"--prefix=%s --with-ompi=%s && make install; or start the job with "
			"'sluice-run --libfabric'",
			host.major, host.minor, host.patch, last_misfit, prefix, SL_PREFIX, prefix);
	return NOT_AVAILABLE;
}

#define DECLINING(its_framework, its_open)                                                   \
	{                                                                                    \
		{                                                                            \
			.architecture = { 2, 1, 0 }, .project = "ompi",                      \
			.framework = { its_framework }, .name = "sluice", .open = (its_open) \
		}                                                                            \
	}

SL_OMPI_EXPORT union component mca_pml_sluice_component = DECLINING("pml", decline_and_explain);
SL_OMPI_EXPORT union component mca_osc_sluice_component = DECLINING("osc", decline);

/* A build names no library of Open MPI's, or opening the wrong one would load a second MPI. It
 * finds the running one's symbols once those are global, which they may not be under Python. */
static bool identify_host(void)
{
	void *library = dlopen("libmpi.so.40", RTLD_LAZY | RTLD_NOLOAD | RTLD_GLOBAL);
	int (*get_version)(char *, int *), length,
		*parts[] = { &host.major, &host.minor, &host.patch };
	char text[8192] = "", *at;

	*(void **)&get_version =
		dlsym(library ? library : RTLD_DEFAULT, "PMPI_Get_library_version");
	if (!get_version || get_version(text, &length) || !(at = strstr(text, "Open MPI v")))
		return false;
	at += strlen("Open MPI");
	for (size_t i = 0; i < sizeof(parts) / sizeof(*parts) && *at; i++)
		*parts[i] = (int)strtol(at + 1 + !i, &at, 10);
	return true;
}

static bool adopt(const char *path)
{
	void *library = dlopen(path, RTLD_NOW);
	const struct sl_ompi_build *build = library ? dlsym(library, "sl_ompi_build") : NULL;
	const char *misfit = build ? build->misfit(host) : dlerror();

	if (build && !misfit) {
		memcpy(&mca_pml_sluice_component, build->pml, build->pml_size);
		memcpy(&mca_osc_sluice_component, build->osc, build->osc_size);
		return true;
	}
	if (library)
		snprintf(last_misfit, sizeof(last_misfit), " (%s: %s)", path, misfit);
	else
		snprintf(last_misfit, sizeof(last_misfit), " (%s)", misfit);
	if (library)
		dlclose(library);
	return false;
}

static bool adopt_from(const char *folder)
{
	char pattern[PATH_MAX + 64];
	bool adopted = false;
	glob_t found;

	snprintf(pattern, sizeof(pattern), "%s/ompi-%d.%d.*.so", folder, host.major, host.minor);
	if (glob(pattern, 0, NULL, &found))
		return false;
	for (size_t i = 0; !adopted && i < found.gl_pathc; i++)
		adopted = adopt(found.gl_pathv[i]);
	globfree(&found);
	return adopted;
}

/* The builds lie beside this file, or, if it has been copied, where it was installed. */
__attribute__((constructor)) static void load(void)
{
	char path[PATH_MAX];
	Dl_info self;

	if (identify_host() &&
	    !(dladdr(&host, &self) && realpath(self.dli_fname, path) && adopt_from(dirname(path))))
		adopt_from(SL_COMPONENTDIR);
}

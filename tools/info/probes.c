#include "probes.h"

#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <glob.h>
#include <rdma/fabric.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/statvfs.h>
#include <sys/uio.h>
#include <sys/wait.h>
#include <unistd.h>

#include "../common/locate.h"
#include "../common/tool.h"
#include "device/shm/shm.h"
#include "memory/calls.h"

#define LEAST_LOCKED (8 * SL_MIB)
#define LEAST_SHARED (16 * SL_MIB)
#define NO_ADAPTER "only adapters need it, and none is in use"

/* Asks the kernel, because libibverbs hides a device that it cannot use. */
static bool uses_adapters(const struct sl_node *node)
{
	const struct sl_device_choice *choice = &node->env.config.devices;
	glob_t found;
	const bool present = !glob("/sys/class/infiniband/*", 0, NULL, &found);

	globfree(&found);
	return choice->verbs && (present || !choice->automatic);
}

struct sl_finding sl_probe_knobs(const struct sl_node *node)
{
	if (!node->knobs_valid)
		return SL_FAIL(
			"correct or remove it; 'sluice-info --config' shows what each one takes",
			"a SLUICE_* variable or a line of sluice.conf is not valid");
	return SL_PASS("every SLUICE_* value is valid");
}

/* A full disk or quota shows only when a file is written and closed. */
struct sl_finding sl_probe_statistics(const struct sl_node *node)
{
	const char *prefix = node->env.config.stats;
	struct sl_finding finding;
	char *path;
	int fd;

	if (!*prefix)
		return (struct sl_finding){ SL_SKIPPED, NULL, NULL };
	path = sl_format("%s.check.XXXXXX", prefix);
	fd = mkstemp(path);
	if (fd >= 0 && write(fd, "\n", 1) == 1 && !close(fd))
		finding = SL_PASS("files can be written under %s", prefix);
	else
		finding = SL_FAIL("make its folder, and let the job's user write there; or change "
		                  "SLUICE_STATS",
		                  "no file can be written under %s: %m", prefix);
	if (fd >= 0)
		unlink(path);
	free(path);
	return finding;
}

/* Judges the limit even for root, who is exempt, since users' ranks will inherit it. */
struct sl_finding sl_probe_locked_memory(const struct sl_node *node)
{
	struct rlimit limit;

	if (!uses_adapters(node))
		return SL_SKIP(NO_ADAPTER);
	if (getrlimit(RLIMIT_MEMLOCK, &limit) || limit.rlim_cur == RLIM_INFINITY)
		return SL_PASS("unlimited");
	if (limit.rlim_cur < LEAST_LOCKED)
		return SL_FAIL("set 'ulimit -l unlimited' where the ranks start: memlock in "
		               "/etc/security/limits.conf, and LimitMEMLOCK=infinity for the batch "
		               "system's daemon",
		               "the limit is %ju KiB, and a rank needs %ju KiB",
		               (uintmax_t)(limit.rlim_cur / SL_KIB),
		               (uintmax_t)(LEAST_LOCKED / SL_KIB));
	return SL_PASS("%ju MiB; large jobs and messages do better with 'ulimit -l unlimited'",
	               (uintmax_t)(limit.rlim_cur / SL_MIB));
}

struct sl_finding sl_probe_permissions(const struct sl_node *node)
{
	struct sl_finding finding = { SL_PASSED, NULL, NULL };
	glob_t found;

	if (!uses_adapters(node))
		return SL_SKIP(NO_ADAPTER);
	if (glob("/sys/class/infiniband_verbs/uverbs*", 0, NULL, &found))
		finding = SL_FAIL("load the adapter's driver, and 'modprobe ib_uverbs'",
		                  "the kernel offers no verbs device");
	for (size_t i = 0; !finding.detail && i < found.gl_pathc; i++) {
		char *path = sl_format("/dev/infiniband%s", strrchr(found.gl_pathv[i], '/'));
		const int fd = open(path, O_RDWR | O_CLOEXEC);

		if (fd < 0)
			finding = SL_FAIL(
				"give it mode 0666, as rdma-core's udev rules do; a container "
				"needs --device /dev/infiniband",
				"cannot open %s: %m", path);
		else
			close(fd);
		free(path);
	}
	globfree(&found);
	return finding.detail ? finding : SL_PASS("every device in /dev/infiniband opens");
}

struct sl_finding sl_probe_ports(const struct sl_node *node)
{
	unsigned count = 0;

	if (!uses_adapters(node))
		return SL_SKIP("no adapter is in use, so jobs %s",
		               node->tcp_status ? "cannot leave this node"
		                                : "reach other nodes by TCP");
	if (node->verbs_status)
		return SL_FAIL(
			"'sluice-info' shows why each port is passed over; check the cable, the "
			"subnet manager or the interface's address, and SLUICE_DEVICES",
			"%s", node->verbs_error);
	for (unsigned i = 0; i < node->survey.count; i++)
		count += node->survey.ports[i].rail >= 0;
	return SL_PASS("%u in use", count);
}

struct sl_finding sl_probe_interfaces(const struct sl_node *node)
{
	const struct sl_device_choice *choice = &node->env.config.devices;
	const struct sl_tcp_interface *best = node->tcp.interfaces;
	char address[INET6_ADDRSTRLEN];

	if (node->tcp_status && (choice->automatic || !choice->tcp))
		return SL_SKIP("TCP is not in use: %s", node->tcp_error);
	if (node->tcp_status)
		return SL_FAIL("name an interface that every node has, or a subnet, such as "
		               "tcp:10.1.0.0/16",
		               "%s", node->tcp_error);
	return SL_PASS("TCP listens on %u address%s, first %s on %s", node->tcp.chosen,
	               node->tcp.chosen == 1 ? "" : "es", sl_ip_text(&best->ip, address),
	               best->name);
}

struct sl_finding sl_probe_shared_memory(const struct sl_node *node)
{
	const int fd = sl_shm_linux.create_file("sluice-info");
	int error = fd < 0 ? -fd : -sl_shm_linux.resize_file(fd, LEAST_SHARED);
	struct statvfs space;
	uintmax_t room;

	(void)node;
	if (!error)
		error = posix_fallocate(fd, 0, LEAST_SHARED);
	if (fd >= 0)
		close(fd);
	if (error)
		return SL_FAIL(
			"allow memfd_create, and raise 'ulimit -f' and the job's memory limit",
			"cannot make a segment of %ju MiB: %s", (uintmax_t)(LEAST_SHARED / SL_MIB),
			strerror(error));
	if (access("/dev/shm", W_OK) || statvfs("/dev/shm", &space))
		return SL_FAIL("mount a tmpfs there, with mode 1777",
		               "the MPIs keep files in /dev/shm, which is not writable: %m");
	room = (uintmax_t)space.f_bavail * space.f_frsize;
	if (space.f_blocks && room < LEAST_SHARED)
		return SL_FAIL(
			"remove stale files, or 'mount -o remount,size=1G /dev/shm'; a container "
			"needs --shm-size",
			"the MPIs keep files in /dev/shm, which has only %ju KiB free",
			room / SL_KIB);
	return SL_PASS("a segment can be made, and /dev/shm has %ju MiB free", room / SL_MIB);
}

/* A child reads its parent, which Yama treats as it does two ranks. This process stands in for
 * their launcher too. */
struct sl_finding sl_probe_cross_memory(const struct sl_node *node)
{
	long word = 0;
	const struct iovec span = { &word, sizeof(word) };
	const pid_t parent = getpid();
	const bool relational = sl_yama_is_relational(&sl_linux);
	pid_t child;
	int status;

	if (!node->env.config.cma)
		return SL_SKIP("SLUICE_CMA is off");
	if (relational)
		sl_shm_linux.set_ptracer(parent);
	child = fork();
	if (!child)
		_exit(process_vm_readv(parent, &span, 1, &span, 1, 0) < 0 ||
		                      process_vm_writev(parent, &span, 1, &span, 1, 0) < 0
		              ? errno
		              : 0);
	if (child < 0 || waitpid(child, &status, 0) < 0)
		return SL_FAIL("raise 'ulimit -u'", "cannot start a second process: %m");
	if (status)
		return SL_FAIL(
			"'sysctl kernel.yama.ptrace_scope=1'; a container needs --cap-add "
			"SYS_PTRACE. Or accept it with SLUICE_CMA=off",
			"process_vm_readv or writev is refused (%s), so large messages within the "
			"node are always copied twice",
			WIFEXITED(status) ? strerror(WEXITSTATUS(status))
					  : strsignal(WTERMSIG(status)));
	if (relational)
		return SL_NOTE(
			"for other launchers, 'sysctl kernel.yama.ptrace_scope=0'",
			"Yama allows them only among ranks started by mpirun, mpiexec or srun");
	return SL_PASS("one process can copy from and to another");
}

struct sl_finding sl_probe_userfaultfd(const struct sl_node *node)
{
	const struct sl_config *config = &node->env.config;
	struct sl_watcher watcher;
	int error;

	if (!uses_adapters(node))
		return SL_SKIP(NO_ADAPTER);
	if (!config->reg_cache_bytes || !config->reg_cache_entries)
		return SL_SKIP("the registration cache is turned off");
	error = sl_memory_linux.open_watcher(&watcher);
	if (error)
		return SL_FAIL(sl_watcher_refusal(error),
		               "%s, so there is no registration cache and large messages are "
		               "slower; SLUICE_REG_CACHE_ENTRIES=0 accepts that",
		               strerror(-error));
	sl_memory_linux.close_watcher(&watcher);
	return SL_PASS("the registration cache can watch memory");
}

/* libfabric stays loaded, since its providers leave threads and exit handlers behind. */
static struct sl_finding ask_libfabric(const char *path, const char *cure)
{
	void *library = dlopen("libfabric.so.1", RTLD_NOW);
	__typeof__(fi_getinfo) *get_info = library ? dlsym(library, "fi_getinfo") : NULL;
	__typeof__(fi_freeinfo) *free_info = library ? dlsym(library, "fi_freeinfo") : NULL;
	struct fi_info *info;

	if (!get_info || !free_info)
		return SL_FAIL("install libfabric, or put your MPI's copy on LD_LIBRARY_PATH",
		               "cannot load libfabric: %s", dlerror());
	if (get_info(FI_VERSION(1, 5), NULL, NULL, 0, NULL, &info))
		return SL_FAIL(cure, "libfabric does not find the provider in %s", path);
	free_info(info);
	return SL_PASS("libfabric loads it from %s", path);
}

struct sl_finding sl_probe_provider(const struct sl_node *node)
{
	const char *inherited = getenv("FI_PROVIDER_PATH");
	char dir[PATH_MAX];

	(void)node;
	setenv("FI_PROVIDER", "sluice", 1);
	if (inherited && *inherited)
		return ask_libfabric(inherited, "FI_PROVIDER_PATH names that: run this check and "
		                                "the jobs through sluice-run, which adds Sluice");
	if (!sl_locate(&sl_provider, dir))
		return SL_FAIL("install Sluice again, at the same path on every node",
		               "there is no " SL_PROVIDER_FILE " in %s", dir);
	setenv("FI_PROVIDER_PATH", dir, 1);
	return ask_libfabric(dir, "run 'ldd -r' on " SL_PROVIDER_FILE " there, and install what is "
	                          "missing or Sluice itself again");
}

#include "command.h"

#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>

#include "../common/tool.h"

/* The lists are of words between spaces. An option that none of them has takes no value. */

static const char mpi_launchers[] =
	"mpirun mpiexec orterun prterun oshrun shmemrun mpiexec_mpt mpirun_mpt";
/* These start their work elsewhere, or later, or out of our sight. */
static const char remote_launchers[] =
	"srun sbatch salloc qsub bsub aprun jsrun lrun ibrun flux prun mpirun_rsh ssh rsh pdsh "
	"blaunch qrsh pbs_tmrsh docker podman";
static const char wrappers[] = "env time timeout nice nohup setsid stdbuf taskset numactl chrt "
			       "ionice prlimit strace ltrace perf salloc sluice-run";

/* The options of Open MPI 4 and 5, and of Hydra as MPICH, MVAPICH and Intel MPI have it. */
static const char host_options[] =
	"H host hosts hostlist hostfile f machine machines machinelist machinefile "
	"default-hostfile "
	"add-host add-hostfile rankfile rf hosts-group app configfile dvm hnp";
static const char valued_options[] =
	"am amca app-pmix-prefix arch bind-to binding bindto bootstrap bootstrap-exec c cartofile "
	"cf "
	"cpu-list cpu-set cpus-per-proc cpus-per-rank debugger demux display envexcl errfile "
	"errfile-pattern file forward-signals g genvexcl gpath gpu-subdevs-per-proc gpu-support "
	"gpus-per-proc grr gtool gwdir iface initial-errhandler launch-agent launcher "
	"launcher-exec "
	"localhost map-by mapby max-restarts max-vm-size membind memory-alloc-kinds n nameserver "
	"np "
	"npernode npersocket ompi-server order-nodes outfile outfile-pattern output "
	"output-directory "
	"output-filename output-from path perhost personality pmi_args ppn ppr prefix "
	"preload-files "
	"prepend-pattern pset rank-by rankby rankmap report-events report-pid report-uri rmk rtos "
	"runtime-options spawn-timeout stdin stream-buffering timeout tmpdir topolib tune "
	"unset-env "
	"usize wd wdir with-ft xml-file xterm";
static const char pair_options[] = "prtemca pmixmca gpmixmca prepend-env append-env";

static const char srun_valued_letters[] = "AbBcCdDeFGiJLmMnNopqrStTwWx";
static const char srun_optional_letters[] = "IkK";
static const char srun_valued_options[] =
	"accel-bind account acctg-freq bb bbf bcast-exclude begin chdir cluster-constraint "
	"clusters "
	"comment constraint container container-id context core-spec cores-per-socket cpu-bind "
	"cpu-freq cpu_bind cpus-per-gpu cpus-per-task deadline delay-boot dependency distribution "
	"epilog error exclude export extra extra-node-info gid gpu-bind gpu-freq gpus "
	"gpus-per-node "
	"gpus-per-socket gpus-per-task gres gres-flags het-group hint ignore-signals input "
	"job-name "
	"jobid licenses mail-type mail-user mcs-label mem mem-bind mem-per-cpu mem-per-gpu "
	"mem-update mincpus mpi msg-timeout network nodefile nodelist nodes ntasks ntasks-per-core "
	"ntasks-per-gpu ntasks-per-node ntasks-per-socket ntasks-per-tres open-mode output "
	"pack-group partition power prefer priority profile prolog qos relative reservation "
	"resources runtime segment signal slurmd-debug sockets-per-node switches task-epilog "
	"task-prolog tasks-per-node thread-spec threads threads-per-core time time-min tmp "
	"treewidth tres-bind tres-per-task uid wait wckey";

static const char *const host_variables[] = {
	"SLURM_NODELIST",
	"SLURM_JOB_NODELIST",
	"PBS_NODEFILE",
	"LSB_HOSTS",
	"LSB_MCPU_HOSTS",
	"PE_HOSTFILE",
	"COBALT_NODEFILE",
	"LOADL_HOSTFILE",
	"FLUX_URI",
	"HYDRA_HOST_FILE",
	"I_MPI_HYDRA_HOST_FILE",
	"OMPI_MCA_orte_default_hostfile",
	"PRTE_MCA_prte_default_hostfile",
};

/* Hydra ignores the case of an option, and Slurm takes the start of one for the whole. */
static bool has_word(const char *list, const char *word, size_t len, bool or_start)
{
	for (const char *at = list; len && *at; at += *at == ' ') {
		const size_t listed = strcspn(at, " ");

		if ((or_start ? len <= listed : len == listed) && !strncasecmp(at, word, len))
			return true;
		at += listed;
	}
	return false;
}

/* Distributions add endings, as in mpirun.openmpi and mpiexec.hydra. */
static bool is_named(const char *list, const char *path)
{
	const char *name = basename(path);

	return has_word(list, name, strcspn(name, "."), false);
}

static bool is_launcher(const char *path)
{
	return is_named(mpi_launchers, path) || is_named(remote_launchers, path);
}

/* One option: its name, and the words that may be its values, of which it has taken some. */
struct option_words {
	const char *word, *name, *attached;
	size_t len;
	char *const *next;
};

static struct option_words split_option(char *const words[])
{
	const char *name = words[0] + strspn(words[0], "-");
	const size_t len = strcspn(name, "=");

	return (struct option_words){ words[0], name, name[len] ? name + len + 1 : NULL, len,
		                      words + 1 };
}

static bool is_in(const struct option_words *option, const char *list)
{
	return has_word(list, option->name, option->len, false);
}

/* A missing value is for the launcher to complain of. */
static const char *take_value(struct option_words *option)
{
	const char *value = option->attached;

	option->attached = NULL;
	return value ? value : *option->next ? *option->next++ : "";
}

/* Takes over the name. */
static void assign(struct sl_command *command, const struct option_words *option, char *name,
                   const char *value, const char *written)
{
	command->assignments = sl_must(reallocarray(
		command->assignments, command->assignment_count + 1, sizeof(struct sl_assignment)));
	command->assignments[command->assignment_count++] = (struct sl_assignment){
		.name = name,
		.value = sl_format("%s", value),
		.spelling = sl_format("%.*s %s", (int)strcspn(option->word, "="), option->word,
		                      written),
	};
}

/* Reads NAME=VALUE. A bare name only passes on the launcher's own value. */
static bool assign_joined(struct sl_command *command, const struct option_words *option,
                          const char *text)
{
	const char *equals = strchr(text, '=');

	if (equals)
		assign(command, option, sl_format("%.*s", (int)(equals - text), text), equals + 1,
		       text);
	return equals;
}

static void drop_environment(struct sl_command *command, const char *option, const char *value,
                             const char *cure)
{
	if (command->drops_environment)
		return;
	command->drops_environment = sl_format("%s%s", option, value);
	command->cure = cure;
}

static void read_mca(struct sl_command *command, struct option_words *option)
{
	const char *name = take_value(option), *value = take_value(option);
	char *list = sl_format("%s", value), *rest = list, *item;

	assign(command, option, sl_format("OMPI_MCA_%s", name), value, name);
	while (!strcmp(name, "mca_base_env_list") && (item = strsep(&rest, ";")))
		assign_joined(command, option, item);
	command->may_leave_node |= strstr(name, "hostfile") || strstr(name, "rankfile");
	free(list);
}

/* Takes a list such as "one:4,two". */
static bool all_here(const char *hosts)
{
	char name[HOST_NAME_MAX + 1] = "", *here;
	bool all = true;

	gethostname(name, sizeof(name) - 1);
	here = sl_format("localhost 127.0.0.1 %s %.*s", name, (int)strcspn(name, "."), name);
	for (; all && *hosts; hosts += *hosts == ',') {
		all = has_word(here, hosts, strcspn(hosts, ":,"), false);
		hosts += strcspn(hosts, ",");
	}
	free(here);
	return all;
}

/* Returns the word after the option and its values. */
static char *const *read_mpi_option(struct sl_command *command, char *const words[])
{
	struct option_words option = split_option(words);

	if (is_in(&option, "mca gmca omca gomca")) {
		read_mca(command, &option);
	} else if (is_in(&option, "x set-env")) {
		assign_joined(command, &option, take_value(&option));
	} else if (is_in(&option, "genv env")) {
		const char *first = take_value(&option);

		if (!assign_joined(command, &option, first))
			assign(command, &option, sl_format("%s", first), take_value(&option),
			       first);
	} else if (is_in(&option, "genvnone envnone genvlist envlist")) {
		drop_environment(command, option.word, "",
		                 "the ranks need the environment, so leave it out");
		if (is_in(&option, "genvlist envlist"))
			take_value(&option);
	} else if (is_in(&option, host_options)) {
		const char *hosts = take_value(&option);

		command->may_leave_node |=
			!is_in(&option, "H host hosts hostlist") || !all_here(hosts);
		/* These files hold the programs too. */
		command->has_program |= is_in(&option, "app configfile");
	} else if (is_in(&option, pair_options)) {
		command->may_leave_node |= strstr(take_value(&option), "hostfile") != NULL;
		take_value(&option);
	} else if (is_in(&option, valued_options)) {
		/* As in --map-by rankfile:file=NAME. */
		command->may_leave_node |= strcasestr(take_value(&option), ":file=") != NULL;
	}
	return option.next;
}

/*
 * Returns the next item of an --export list, which the caller frees, or NULL at its end. A comma
 * within quotes separates nothing, quotes around an item go, and NONE ends the list.
 */
static char *take_export(const char **list)
{
	const char *start = *list, *end = start;
	bool in_single = false, in_double = false, quoted;
	char *item;

	if (!*start)
		return NULL;
	for (; *end && (*end != ',' || in_single || in_double); end++) {
		in_single ^= *end == '\'';
		in_double ^= *end == '"';
	}
	*list = end + (*end == ',');
	quoted = end - start >= 2 && strchr("'\"", *start) && end[-1] == *start;
	item = sl_format("%.*s", (int)(end - start) - 2 * quoted, start + quoted);
	if (strcasecmp(item, "NONE") != 0)
		return item;
	free(item);
	return NULL;
}

bool sl_slurm_exports_all(const char *list)
{
	bool all = false;

	for (char *item; !all && (item = take_export(&list)); free(item))
		all = !strcasecmp(item, "ALL");
	return all;
}

static void read_export(struct sl_command *command, const struct option_words *option)
{
	const char *list = option->attached;

	if (!sl_slurm_exports_all(list))
		drop_environment(command, "--export=", list,
		                 "the ranks need the environment, so start the list with ALL");
	for (char *item; (item = take_export(&list)); free(item))
		if (assign_joined(command, option, item))
			command->assignments[command->assignment_count - 1].yields = true;
}

/* Only the last --export of a component counts, so that is kept in *export for later. */
static char *const *read_srun_option(char *const words[], struct option_words *export)
{
	struct option_words option = split_option(words);

	if (words[0][1] != '-') {
		const char *letter = words[0] + 1;

		while (*letter && !strchr(srun_valued_letters, *letter) &&
		       !strchr(srun_optional_letters, *letter))
			letter++;
		if (*letter && !letter[1] && strchr(srun_valued_letters, *letter))
			take_value(&option);
	} else if (option.len >= strlen("expo") && !strncmp(option.name, "export", option.len)) {
		*export = option;
		export->attached = take_value(&option);
	} else if (has_word(srun_valued_options, option.name, option.len, true) &&
	           !is_in(&option, "bcast")) {
		take_value(&option);
	}
	return option.next;
}

/* Reads the options before one program, and returns the words after its colon. */
static char *const *read_component(struct sl_command *command, char *const *words, bool srun)
{
	struct option_words export = { 0 };

	/* A number is no program, but the value of an option that we do not know. */
	while (*words && (**words == '-' || !(*words)[strspn(*words, "0123456789")])) {
		if (!strcmp(*words, "--")) {
			words++;
			break;
		}
		if (**words != '-')
			words++;
		else if (srun)
			words = read_srun_option(words, &export);
		else
			words = read_mpi_option(command, words);
	}
	if (export.word)
		read_export(command, &export);
	for (; *words && strcmp(*words, ":") != 0; words++)
		command->has_program = true;
	return *words ? words + 1 : words;
}

void sl_command_read(struct sl_command *command, char *const words[])
{
	bool srun;

	*command = (struct sl_command){ .may_leave_node = is_named(remote_launchers, words[0]) };
	for (size_t i = 0; i < SL_LENGTH(host_variables); i++)
		command->may_leave_node |= getenv(host_variables[i]) != NULL;
	if (is_named(wrappers, words[0])) {
		while (*++words && (!is_launcher(*words) || is_named(wrappers, *words)))
			command->may_leave_node |= is_named(remote_launchers, *words);
		command->has_program = !*words;
		if (!*words)
			return;
	}
	if (is_launcher(words[0]))
		command->launcher = basename(words[0]);
	if (is_named(mpi_launchers, words[0]))
		command->mpi_launcher = words[0];
	command->has_program = !command->launcher;
	srun = is_named("srun", words[0]);
	if (is_named(remote_launchers, words[0])) {
		command->may_leave_node = command->has_program = true;
		if (!srun)
			return;
	}
	/* Anything else may be a script that hands its options to mpirun. */
	words++;
	do
		words = read_component(command, words, srun);
	while (*words && command->launcher);
}

const char *sl_option_for(const struct sl_command *command, const char *name)
{
	for (size_t i = 0; i < command->assignment_count; i++)
		if (!command->assignments[i].yields && !strcmp(command->assignments[i].name, name))
			return command->assignments[i].value;
	return NULL;
}

void sl_command_free(struct sl_command *command)
{
	for (size_t i = 0; i < command->assignment_count; i++) {
		free(command->assignments[i].name);
		free(command->assignments[i].value);
		free(command->assignments[i].spelling);
	}
	free(command->assignments);
	free(command->drops_environment);
}

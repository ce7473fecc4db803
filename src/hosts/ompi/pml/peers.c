/* peers.c: from a rank to Sluice's peer. An address is fetched when it is first needed. */
#include <pthread.h>

#include "hosts/ompi/pml/pml.h"
#include "opal/class/opal_hash_table.h"
#if OMPI_MAJOR_VERSION >= 5
#include "opal/mca/pmix/pmix-internal.h"
#define EVERYWHERE PMIX_GLOBAL
#else
#include "opal/mca/pmix/pmix.h"
#define EVERYWHERE OPAL_PMIX_GLOBAL
#endif

#define FOLDED (1U << 31)
/* The launcher answers for each pair of a node's ranks, which in a larger crowd takes too long. */
#define NEIGHBOURS_MAX 256

struct process {
	sluice_peer peer;       /* one more than that, or 0 */
	unsigned communicators; /* that it is in; counted only if it belongs to another job */
};

static char address_key[] = "pml.sluice";
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static opal_hash_table_t processes, folded;

int sl_pml_peers_open(void)
{
	uint8_t address[SLUICE_ADDRESS_SIZE];
	int error = sluice_endpoint_address(sl_ompi_endpoint, address);

	OBJ_CONSTRUCT(&processes, opal_hash_table_t);
	OBJ_CONSTRUCT(&folded, opal_hash_table_t);
	if (!error)
		OPAL_MODEX_SEND_STRING(error, EVERYWHERE, address_key, address, sizeof(address))
	return error || opal_hash_table_init(&processes, 64) || opal_hash_table_init(&folded, 16)
	               ? MPI_ERR_OTHER
	               : MPI_SUCCESS;
}

void sl_pml_peers_close(void)
{
	struct process *process;
	uint64_t key;

	OPAL_HASH_TABLE_FOREACH(key, uint64, process, &processes)
	free(process);
	OBJ_DESTRUCT(&processes);
	OBJ_DESTRUCT(&folded);
}

static uint64_t key_of(opal_process_name_t name)
{
	return (uint64_t)name.jobid << 32 | name.vpid;
}

/* With the lock held. NULL without memory. */
static struct process *find_or_make(opal_process_name_t name)
{
	void *process;

	if (!opal_hash_table_get_value_uint64(&processes, key_of(name), &process))
		return process;
	process = calloc(1, sizeof(struct process));
	if (process && !opal_hash_table_set_value_uint64(&processes, key_of(name), process))
		return process;
	free(process);
	return NULL;
}

static int fetch(opal_process_name_t name, int rank, sluice_peer *peer)
{
	void *address = NULL;
	size_t size = 0;
	int error;

	OPAL_MODEX_RECV_STRING(error, address_key, &name, &address, &size)
	if (error || size != SLUICE_ADDRESS_SIZE) {
		sluice_log(
			SLUICE_LOG_ERROR,
			"rank %d has published no address, so it has ended or does not use Sluice; "
			"start every program of the job with sluice-run",
			rank);
		error = -EHOSTUNREACH;
	} else {
		error = sluice_peer_add(sl_ompi_endpoint, address, peer);
	}
	free(address);
	return sl_ompi_error(error);
}

int sl_pml_resolve(ompi_communicator_t *comm, int rank)
{
	const opal_process_name_t name = ompi_group_get_proc_name(comm->c_remote_group, rank);
	struct process *process;
	sluice_peer peer;
	int error = MPI_SUCCESS;

	pthread_mutex_lock(&lock);
	process = find_or_make(name);
	pthread_mutex_unlock(&lock);
	if (!process)
		return MPI_ERR_NO_MEM;
	/* Two threads may both fetch it, and get the same peer. */
	if (!SL_OMPI_LOAD(&process->peer) && !(error = fetch(name, rank, &peer)))
		SL_OMPI_STORE(&process->peer, peer + 1);
	SL_OMPI_STORE(&comm->c_pml_comm->peers[rank], SL_OMPI_LOAD(&process->peer));
	return error;
}

/* Open MPI tells of a process's end only at its own. So one of another job is forgotten with the
 * last communicator that holds it. Returns the ranks that it has counted. */
static int count_strangers(ompi_group_t *group, int ranks, int step)
{
	const opal_jobid_t job = ompi_proc_local()->super.proc_name.jobid;
	int rank;

	pthread_mutex_lock(&lock);
	for (rank = 0; rank < ranks; rank++) {
		const opal_process_name_t name = ompi_group_get_proc_name(group, rank);
		struct process *process;

		if (name.jobid == job)
			continue;
		process = find_or_make(name);
		if (!process)
			break;
		process->communicators += (unsigned)step;
		if (process->communicators)
			continue;
		if (process->peer)
			sluice_peer_forget(sl_ompi_endpoint, process->peer - 1);
		opal_hash_table_remove_value_uint64(&processes, key_of(name));
		free(process);
	}
	pthread_mutex_unlock(&lock);
	return rank;
}

/* In Open MPI 5, a communicator that is made from a group has another index in each process, but
 * one 128-bit id, of which only a 32-bit counter of the launcher's varies. Its context is that id,
 * folded. */
static uint32_t context_of(const ompi_communicator_t *comm)
{
#if OMPI_MAJOR_VERSION >= 5
	const uint64_t id =
		comm->c_contextid.cid_base ^ comm->c_contextid.cid_sub.u64 * 0x9e3779b97f4a7c15;

	return OMPI_COMM_IS_GLOBAL_INDEX(comm) ? comm->c_index : (uint32_t)(id ^ id >> 32) | FOLDED;
#else
	return comm->c_contextid;
#endif
}

/* Two folded ids that agree would match each other's messages. */
static int reserve(uint32_t context)
{
	void *taken;
	int error;

	if (!(context & FOLDED))
		return OMPI_SUCCESS;
	pthread_mutex_lock(&lock);
	error = opal_hash_table_get_value_uint32(&folded, context, &taken)
	                ? opal_hash_table_set_value_uint32(&folded, context, &folded)
	                : OMPI_EXISTS;
	pthread_mutex_unlock(&lock);
	if (error == OMPI_EXISTS)
		sluice_log(SLUICE_LOG_ERROR, "the launcher gave two communicators ids that cannot "
		                             "be told apart; free one first");
	return error;
}

static void drop(ompi_communicator_t *comm, int counted)
{
	count_strangers(comm->c_remote_group, counted, -1);
	pthread_mutex_lock(&lock);
	opal_hash_table_remove_value_uint32(&folded, context_of(comm));
	pthread_mutex_unlock(&lock);
	free(comm->c_pml_comm);
	comm->c_pml_comm = NULL;
}

/* As under ob1, MPI_Init pays for meeting the node's ranks. Any failure
 * comes again at a rank's first use. */
static void meet_neighbours(ompi_communicator_t *world)
{
	if (ompi_process_info.num_local_peers > NEIGHBOURS_MAX)
		return;
	for (int rank = 0; rank < ompi_comm_size(world); rank++) {
		ompi_proc_t *process = ompi_group_get_proc_ptr_raw(world->c_local_group, rank);

		if (!ompi_proc_is_sentinel(process) &&
		    OPAL_PROC_ON_LOCAL_NODE(process->super.proc_flags) &&
		    !sl_pml_resolve(world, rank))
			sluice_peer_connect(sl_ompi_endpoint, world->c_pml_comm->peers[rank] - 1,
			                    SLUICE_IF_SHARED);
	}
}

int sl_pml_add_comm(ompi_communicator_t *comm)
{
	ompi_group_t *group = comm->c_remote_group;
	const int ranks = ompi_group_size(group);
	int counted, error;

	/* A host with sparse groups has the sizes of one without. */
	if (!OMPI_GROUP_SPARSE && !OMPI_GROUP_IS_DENSE(group)) {
		sluice_log(SLUICE_LOG_ERROR,
		           "these components were built without sparse groups; set "
		           "OMPI_MCA_mpi_use_sparse_group_storage=0");
		return OMPI_ERR_NOT_SUPPORTED;
	}
	sl_ompi_follow_threads();
	error = reserve(context_of(comm));
	if (error)
		return error;
	comm->c_pml_comm =
		calloc(1, sizeof(*comm->c_pml_comm) + (size_t)ranks * sizeof(sluice_peer));
	if (comm->c_pml_comm)
		comm->c_pml_comm->context = (uint64_t)context_of(comm) << 32;
	counted = comm->c_pml_comm ? count_strangers(group, ranks, 1) : -1;
	if (counted != ranks) {
		drop(comm, counted);
		return OMPI_ERR_OUT_OF_RESOURCE;
	}
	if (comm == MPI_COMM_WORLD)
		meet_neighbours(comm);
	return OMPI_SUCCESS;
}

int sl_pml_del_comm(ompi_communicator_t *comm)
{
	if (comm->c_pml_comm)
		drop(comm, ompi_group_size(comm->c_remote_group));
	return OMPI_SUCCESS;
}

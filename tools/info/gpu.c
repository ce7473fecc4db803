/* gpu.c: which ways a GPU's buffers would take on this node, and why. */
#include <stdlib.h>

#include "../common/tool.h"
#include "device/domains.h"
#include "device/topology.h"
#include "gpu/share.h"
#include "probes.h"

#define TRIAL_SIZE (2 * SL_MIB)

static int count_gpus(const struct sl_node *node)
{
	const struct sl_gpu_driver *driver = sl_gpu_driver(&node->env, NULL);
	int count;

	return driver && !driver->count(&count) ? count : 0;
}

/* Returns NULL, or why it cannot. */
static const char *allocate(const struct sl_node *node, int device, struct sl_gpu_memory *memory)
{
	const struct sl_gpu_driver *driver = sl_gpu_driver(&node->env, NULL);
	struct sl_gpu_place place;
	void *bytes = NULL;
	int error = driver->place(device, &place);

	*memory = (struct sl_gpu_memory){ 0 };
	if (!error)
		SL_GPU_CALL(error, driver, place, alloc(&bytes, TRIAL_SIZE));
	if (!error)
		error = driver->classify(bytes, memory);
	return error ? driver->explain(error) : NULL;
}

static void release(const struct sl_node *node, const struct sl_gpu_memory *memory)
{
	int error;

	SL_GPU_CALL(error, sl_gpu_driver(&node->env, NULL), memory->place,
	            free((void *)memory->base));
}

struct sl_finding sl_probe_gpus(const struct sl_node *node)
{
	const char *why;
	const struct sl_gpu_driver *driver = sl_gpu_driver(&node->env, &why);
	int count = 0, error;

	if (!driver)
		return SL_SKIP("only GPU buffers need one, and %s", why);
	error = driver->count(&count);
	if (error || !count)
		return SL_NOTE("if this node has a GPU, check its kernel module, the rights to its "
		               "files in "
		               "/dev, and which devices the batch system shows the job",
		               "the %s driver finds none (%s)", driver->name,
		               error ? driver->explain(error) : "no error");
	return SL_PASS("%d, by %s", count, driver->name);
}

struct sl_finding sl_probe_gpu_ipc(const struct sl_node *node)
{
	const int count = count_gpus(node);

	if (!count)
		return (struct sl_finding){ 0 };
	if (!node->env.config.gpu_ipc || node->env.config.crc)
		return SL_NOTE("unset it", "long messages are staged through the host, by %s",
		               node->env.config.crc ? "SLUICE_CRC" : "SLUICE_GPU_IPC");
	for (int device = 0; device < count; device++) {
		struct sl_gpu_memory memory;
		struct sl_wire_gpu offer;
		const char *why = allocate(node, device, &memory);

		if (!why) {
			sl_gpu_describe(&node->env, &memory, &offer, &why);
			release(node, &memory);
		}
		if (why)
			return SL_NOTE("check that the GPU has free memory and is not taken "
			               "exclusively; in a "
			               "container, share the host's IPC and pid namespaces",
			               "GPU %d gives no handle (%s), so its messages are staged "
			               "through the host",
			               device, why);
	}
	return SL_PASS("each GPU gives handles, so long messages between plain allocations are "
	               "copied directly");
}

/* Appends to the allocated `*text`. */
static void name_nearest(const struct sl_node *node, int device, char **text)
{
	const struct sl_gpu_driver *driver = sl_gpu_driver(&node->env, NULL);
	const char *names[SL_MAX_PORTS], *separator = ", nearest ";
	char bus_id[32] = "";
	unsigned count = 0;
	uint32_t nearest;

	for (unsigned i = 0; i < node->survey.count && count < SL_MAX_PORTS; i++)
		if (node->survey.ports[i].rail >= 0)
			names[count++] = node->survey.ports[i].device;
	driver->bus_id(bus_id, sizeof(bus_id), device);
	nearest = sl_topology_nearest(bus_id, names, count);
	for (unsigned i = 0; i < count; i++) {
		char *shorter = *text;

		if (!(nearest >> i & 1))
			continue;
		*text = sl_format("%s%s%s", shorter, separator, names[i]);
		separator = " and ";
		free(shorter);
	}
}

static struct sl_finding try_adapters(const struct sl_node *node, struct sl_domain *adapters,
                                      int count)
{
	char *text = sl_format("%s", "");

	for (int device = 0; device < count; device++) {
		struct sl_gpu_registration registration = { 0 };
		struct sl_gpu_memory memory;
		const char *why = allocate(node, device, &memory);
		char *shorter = text;

		if (!why) {
			sl_gpu_register(&node->env, adapters, &memory,
			                (struct sl_extent){ memory.base, memory.base + TRIAL_SIZE },
			                SL_ACCESS_REMOTE_READ | SL_ACCESS_REMOTE_WRITE,
			                &registration, &why);
			sl_gpu_deregister(&node->env, adapters, &registration);
			release(node, &memory);
		}
		if (why) {
			free(text);
			return SL_NOTE("a dmabuf needs Linux 5.12, rdma-core 34, an adapter that "
			               "takes one and, for "
			               "CUDA, the open kernel modules; or load the peer-memory "
			               "module, such as nvidia-peermem",
			               "GPU %d's memory registers neither as a dmabuf nor through "
			               "a peer-memory module "
			               "(%s), so it is staged through the host",
			               device, why);
		}
		text = sl_format("%s%sGPU %d by %s", shorter, device ? "; " : "", device,
		                 registration.dmabuf < 0 ? "the peer-memory module" : "dmabuf");
		free(shorter);
		name_nearest(node, device, &text);
	}
	return (struct sl_finding){ SL_PASSED, text, NULL };
}

struct sl_finding sl_probe_gpu_direct(const struct sl_node *node)
{
	const int count = count_gpus(node);
	struct sl_env quiet = { .system = node->env.system,
		                .config = node->env.config,
		                .silent = true };
	struct sl_domains domains = { 0 };
	struct sl_finding finding;

	if (!count)
		return (struct sl_finding){ 0 };
	if (!quiet.config.gpu_direct || quiet.config.crc)
		return SL_NOTE("unset it",
		               "between nodes, GPU buffers are staged through the host, by %s",
		               quiet.config.crc ? "SLUICE_CRC" : "SLUICE_GPU_DIRECT");
	if (sl_domains_open(&domains, &quiet) || !sl_domain_with(&domains, SL_CAP_RDMA))
		finding = SL_SKIP("no adapter is in use, so between nodes GPU buffers are staged "
		                  "through the host");
	else
		finding = try_adapters(node, sl_domain_with(&domains, SL_CAP_RDMA), count);
	sl_domains_close(&domains);
	return finding;
}

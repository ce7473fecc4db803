/* summary.c: a job in a few lines, with a knob to try if something stands out. */
#include "job.h"

/* Too few events say nothing about a knob. */
#define ENOUGH_EVENTS 1000

static void print_unfinished(const struct sl_job_report *job, FILE *file)
{
	if (job->unfinished)
		fprintf(file,
		        "  unfinished    %zu did not close Sluice, so their last moments may be "
		        "missing\n",
		        job->unfinished);
}

static void print_bytes(const struct sl_job_report *job, FILE *file)
{
	const char *separator = "", *device;
	json_t *bytes;

	fputs("  bytes sent    ", file);
	json_object_foreach (job->bytes_sent, device, bytes) {
		sl_print(file, "%s%s %s", separator, device,
		         sl_bytes(json_number_value(bytes)).text);
		separator = ", ";
	}
	fputs(*separator ? "\n" : "none\n", file);
}

static double percent(double part, double whole)
{
	return whole > 0 ? 100 * part / whole : 0;
}

void sl_write_summary(const struct sl_job_report *job, FILE *file)
{
#define TOTAL(name) sl_real_in(job->counters, #name)
	const double sent =
		TOTAL(sent_ring) + TOTAL(sent_channel) + TOTAL(sent_datagram) + TOTAL(sent_rndv);
	const size_t processes = json_array_size(job->processes);
	const double lookups = TOTAL(reg_hits) + TOTAL(reg_misses);
	const double starved = percent(TOTAL(backlogged), sent);
	const double queued = percent(TOTAL(ext_queued), sent);
	const double hit_rate = percent(TOTAL(reg_hits), lookups);

	fprintf(file, "Sluice report: %zu process%s\n", processes, processes == 1 ? "" : "es");
	print_unfinished(job, file);
	print_bytes(job, file);
	fprintf(file,
	        "  messages      %.0f: ring %.0f, channel %.0f, rendezvous %.0f, datagram %.0f\n",
	        sent, TOTAL(sent_ring), TOTAL(sent_channel), TOTAL(sent_rndv),
	        TOTAL(sent_datagram));
	fprintf(file, "  rendezvous    get %.0f, put %.0f, copy %.0f\n", TOTAL(rndv_get),
	        TOTAL(rndv_put), TOTAL(rndv_copy));
	fprintf(file, "  one-sided     %.0f puts and gets, %.0f atomics\n", TOTAL(rma_ops),
	        TOTAL(atomic_ops));
	if (TOTAL(gpu_ipc) + TOTAL(gpu_direct) + TOTAL(gpu_staged) > 0)
		fprintf(file,
		        "  GPU buffers   %.0f from GPU to GPU, %.0f by the adapter, %.0f staged "
		        "through the host\n",
		        TOTAL(gpu_ipc), TOTAL(gpu_direct), TOTAL(gpu_staged));
	fprintf(file, "  waited        %.0f for credits (%.1f%%), %.0f for a full queue (%.1f%%)\n",
	        TOTAL(backlogged), starved, TOTAL(ext_queued), queued);
	if (TOTAL(no_reg_cache) > 0)
		fputs("  registration  no cache: the kernel refused it, so large messages were "
		      "slower\n",
		      file);
	else if (lookups > 0)
		fprintf(file, "  registration  %.1f%% cache hits in %.0f look-ups\n", hit_rate,
		        lookups);
	else
		fputs("  registration  cache not used\n", file);
	fprintf(file,
	        "  connections   %.0f made, %.0f evicted; %.0f packets sent again as datagrams\n",
	        TOTAL(connections), TOTAL(evictions), TOTAL(retransmits));
	fprintf(file, "  rails         %.0f failovers, %.0f failbacks\n", TOTAL(failovers),
	        TOTAL(failbacks));
	if (TOTAL(fallbacks) > 0)
		fprintf(file,
		        "  fallbacks     %.0f peers reached by TCP from nodes with an adapter\n",
		        TOTAL(fallbacks));

	if (sent >= ENOUGH_EVENTS && starved > 10)
		fputs("  try: raise SLUICE_CREDITS or SLUICE_RING_SLOTS; senders outran "
		      "receivers\n",
		      file);
	/* On TCP, messages wait there on purpose. */
	if (sent >= ENOUGH_EVENTS && queued > 10 && !(sl_real_in(job->bytes_sent, "tcp") > 0))
		fputs("  try: raise SLUICE_SQ_DEPTH and SLUICE_CQ_DEPTH; send queues were often "
		      "full\n",
		      file);
	if (TOTAL(evictions) >= ENOUGH_EVENTS)
		fputs("  try: raise SLUICE_CONNECTIONS if 'sluice-info --check' shows room; busy "
		      "peers took turns\n",
		      file);
	if (TOTAL(no_reg_cache) > 0)
		fputs("  try: allow userfaultfd, on Linux 5.15 or later; 'sluice-info --check' on "
		      "a node says what bars it\n",
		      file);
	else if (lookups >= ENOUGH_EVENTS && hit_rate < 50)
		fputs("  try: SLUICE_RNDV=copy; most buffers were registered for one use\n", file);
	if (TOTAL(failovers) + TOTAL(fallbacks) > 0)
		fputs("  try: sluice-info --check on each node; SLUICE_DEVICES can skip a bad "
		      "rail\n",
		      file);
#undef TOTAL
}

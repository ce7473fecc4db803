#include "device/verbs/handles.h"

#include <string.h>

#include "base/checksum.h"

#define LEAST_HANDLES 256
/* Enough for a million ranks at 64 to a node. */
#define MOST_HANDLES 16384
/* On RoCE, making a handle blocks for as long as the neighbour does not answer. A failure is
 * remembered for this many times the time that it took. */
#define BACKOFF_FACTOR 2

struct sl_handle {
	struct sl_list by_use;
	struct sl_handle *same_bucket;
	struct sl_rail_address port; /* without a queue pair number; many ranks share a port */
	struct ibv_ah *handle;
	uint64_t last_send; /* the count of sends just after it was last used */
	uint64_t retry_at;  /* without a handle */
};

/* The link that points to the port's entry, or would. */
static struct sl_handle **find(const struct sl_handles *handles, const struct sl_rail_address *port)
{
	struct sl_handle **link =
		&handles->buckets[sl_crc32c(0, port, sizeof(*port)) & (handles->bucket_count - 1)];

	while (*link && memcmp(&(*link)->port, port, sizeof(*port)) != 0)
		link = &(*link)->same_bucket;
	return link;
}

static void grow(const struct sl_env *env, struct sl_handles *handles)
{
	uint32_t count = SL_MAX(2 * handles->bucket_count, 16);
	struct sl_handle **buckets = sl_zalloc(env, count * sizeof(struct sl_handle *));

	if (!buckets)
		return;
	sl_free(env, handles->buckets);
	handles->buckets = buckets;
	handles->bucket_count = count;
	sl_list_each (node, &handles->by_use) {
		struct sl_handle *entry = SL_OWNER(node, struct sl_handle, by_use);

		entry->same_bucket = NULL;
		*find(handles, &entry->port) = entry;
	}
}

/* Returns false if there is none, or if it is in flight. */
static bool drop_oldest(struct sl_verbs_rail *rail, struct sl_handles *handles, uint64_t completed)
{
	struct sl_handle *oldest = SL_OWNER(handles->by_use.next, struct sl_handle, by_use);

	if (!handles->count || oldest->last_send > completed)
		return false;
	*find(handles, &oldest->port) = oldest->same_bucket;
	sl_list_unlink(&oldest->by_use);
	handles->count--;
	if (oldest->handle)
		rail->calls->destroy_ah(oldest->handle);
	sl_free(rail->env, oldest);
	return true;
}

void sl_handles_clear(struct sl_verbs_rail *rail, struct sl_handles *handles)
{
	while (drop_oldest(rail, handles, UINT64_MAX))
		continue;
	sl_free(rail->env, handles->buckets);
	handles->buckets = NULL;
	handles->bucket_count = 0;
}

static struct sl_handle *add(struct sl_verbs_rail *rail, struct sl_handles *handles,
                             const struct sl_rail_address *port, uint64_t completed)
{
	uint32_t share = (uint32_t)rail->adapter->attr.max_ah / rail->verbs->sharers;
	struct sl_handle *entry;

	if (handles->count >= SL_MIN(SL_MAX(share, LEAST_HANDLES), MOST_HANDLES) &&
	    !drop_oldest(rail, handles, completed))
		return NULL;
	entry = sl_alloc(rail->env, sizeof(*entry));
	if (!entry)
		return NULL;
	*entry = (struct sl_handle){ .port = *port };
	*find(handles, port) = entry;
	sl_list_append(&handles->by_use, &entry->by_use);
	handles->count++;
	return entry;
}

/* Returns 0, or the errno. */
static int resolve(struct sl_verbs_rail *rail, struct sl_handle *entry)
{
	uint64_t begin = sl_now(rail->env), end;
	struct ibv_ah_attr attr =
		sl_port_path(&rail->env->config, rail->port->number, &rail->status, &entry->port);
	char gid[SL_GID_TEXT_SIZE];
	int error;

	if (begin < entry->retry_at)
		return EAGAIN;
	entry->handle = rail->calls->create_ah(rail->pd, &attr);
	if (entry->handle)
		return 0;
	error = -sl_verbs_errno();
	end = sl_now(rail->env);
	entry->retry_at = end + BACKOFF_FACTOR * (end - begin);
	sl_port_gid_text(&entry->port, gid);
	sl_debug(rail->env, "%s has no path to %s: %s", rail->base.label, gid, strerror(error));
	return error;
}

struct ibv_ah *sl_handle_for(struct sl_verbs_rail *rail, struct sl_handles *handles,
                             struct sl_rail_address port, uint64_t sent, uint64_t completed)
{
	struct sl_handle *entry;
	int error;

	memset(port.qpn, 0, sizeof(port.qpn));
	if (handles->count >= handles->bucket_count)
		grow(rail->env, handles);
	if (!handles->buckets ||
	    !((entry = *find(handles, &port)) || (entry = add(rail, handles, &port, completed))))
		return NULL;
	sl_list_unlink(&entry->by_use);
	sl_list_append(&handles->by_use, &entry->by_use);
	error = entry->handle ? 0 : resolve(rail, entry);
	if (!error) {
		entry->last_send = sent + 1;
		return entry->handle;
	}
	/* The adapter may have run out, so the next try is left room. */
	if (error == ENOMEM && handles->count > 1)
		drop_oldest(rail, handles, completed);
	return NULL;
}

/* av.c: an address vector. Both types hand out 0, 1, 2, ... and never reuse an index. */
#include <stdio.h>
#include <stdlib.h>

#include "provider/endpoint.h"

/* No peer has this index, so the engine refuses it. */
#define REMOVED_PEER (SLUICE_ANY_PEER - 1)

struct entry {
	unsigned char address[SLUICE_ADDRESS_SIZE];
	bool removed;
};

struct address_vector {
	struct fid_av fid;
	struct sl_fi_bindable bindable;
	struct entry *entries;
	size_t count, capacity;
};

struct sl_fi_bindable *sl_fi_av_bindable(struct fid *fid)
{
	return &((struct address_vector *)fid)->bindable;
}

static struct sl_fi_endpoint *endpoint_at(struct sl_list *node)
{
	return SL_OWNER(node, struct sl_fi_binding, node)->endpoint;
}

static int set_slot(struct sl_fi_endpoint *endpoint, size_t slot, sluice_peer peer)
{
	struct sl_fi_peers *peers = endpoint->peers;

	if (!peers || slot == peers->capacity) {
		const size_t capacity = SL_MAX(2 * slot, 64);
		struct sl_fi_peers *larger = malloc(sizeof(*larger) + capacity * sizeof(peer));

		if (!larger)
			return -FI_ENOMEM;
		larger->outgrown = peers;
		larger->capacity = capacity;
		if (peers)
			memcpy(larger->slots, peers->slots, slot * sizeof(peer));
		endpoint->peers = peers = larger;
	}
	peers->slots[slot] = peer;
	return 0;
}

static int add_peer(struct sl_fi_endpoint *endpoint, const struct entry *entry, size_t index)
{
	sluice_peer peer = REMOVED_PEER;
	const int error =
		entry->removed ? 0 : sluice_peer_add(endpoint->engine, entry->address, &peer);

	return error ? error : set_slot(endpoint, index + 1, peer);
}

int sl_fi_av_attach(struct sl_fi_binding *binding)
{
	struct address_vector *av = (struct address_vector *)binding->target;
	int error;

	pthread_mutex_lock(&av->bindable.lock);
	error = set_slot(binding->endpoint, 0, SLUICE_ANY_PEER);
	for (size_t i = 0; i < av->count && !error; i++)
		error = add_peer(binding->endpoint, &av->entries[i], i);
	if (!error) {
		binding->endpoint->peer_slots = av->count + 1;
		sl_list_append(&av->bindable.bindings, &binding->node);
	}
	pthread_mutex_unlock(&av->bindable.lock);
	return error;
}

void sl_fi_av_detach(struct sl_fi_binding *binding)
{
	struct sl_fi_bindable *bindable = sl_fi_av_bindable(binding->target);
	struct sl_fi_peers *peers;

	pthread_mutex_lock(&bindable->lock);
	sl_list_remove(&binding->node);
	pthread_mutex_unlock(&bindable->lock);
	binding->endpoint->peer_slots = 0;
	peers = atomic_exchange(&binding->endpoint->peers, NULL);
	while (peers) {
		struct sl_fi_peers *outgrown = peers->outgrown;

		free(peers);
		peers = outgrown;
	}
}

static int append(struct address_vector *av, const void *address)
{
	struct entry *entry;

	if (av->count == av->capacity) {
		const size_t capacity = av->capacity + av->capacity / 2 + 16;
		struct entry *entries = reallocarray(av->entries, capacity, sizeof(*entries));

		if (!entries)
			return -FI_ENOMEM;
		av->entries = entries;
		av->capacity = capacity;
	}
	entry = &av->entries[av->count];
	memcpy(entry->address, address, sizeof(entry->address));
	entry->removed = false;
	sl_list_each (node, &av->bindable.bindings) {
		const int error = add_peer(endpoint_at(node), entry, av->count);

		if (error)
			return error;
	}
	av->count++;
	sl_list_each (node, &av->bindable.bindings)
		endpoint_at(node)->peer_slots = av->count + 1;
	return 0;
}

static int insert(struct fid_av *fid, const void *addresses, size_t count, fi_addr_t *indices,
                  uint64_t flags, void *context)
{
	struct address_vector *av = (struct address_vector *)fid;
	int inserted = 0;

	if (flags & ~(FI_MORE | FI_SYNC_ERR))
		return -FI_EBADFLAGS;
	if ((count && !addresses) || (flags & FI_SYNC_ERR && !context))
		return -FI_EINVAL;
	pthread_mutex_lock(&av->bindable.lock);
	for (size_t i = 0; i < count; i++) {
		const int error = append(av, (const char *)addresses + i * SLUICE_ADDRESS_SIZE);

		if (indices)
			indices[i] = error ? FI_ADDR_NOTAVAIL : av->count - 1;
		if (flags & FI_SYNC_ERR)
			((int *)context)[i] = -error;
		inserted += !error;
	}
	pthread_mutex_unlock(&av->bindable.lock);
	return inserted;
}

static struct entry *find(struct address_vector *av, fi_addr_t index)
{
	return index < av->count && !av->entries[index].removed ? &av->entries[index] : NULL;
}

/* The engine keeps the connection, so that what the peer has sent still arrives. */
static int remove_addresses(struct fid_av *fid, fi_addr_t *indices, size_t count, uint64_t flags)
{
	struct address_vector *av = (struct address_vector *)fid;
	int error = 0;

	if (flags)
		return -FI_EBADFLAGS;
	pthread_mutex_lock(&av->bindable.lock);
	for (size_t i = 0; i < count; i++) {
		struct entry *entry = find(av, indices[i]);

		if (!entry) {
			error = -FI_EINVAL;
			continue;
		}
		entry->removed = true;
		sl_list_each (node, &av->bindable.bindings)
			endpoint_at(node)->peers->slots[indices[i] + 1] = REMOVED_PEER;
	}
	pthread_mutex_unlock(&av->bindable.lock);
	return error;
}

static int look_up(struct fid_av *fid, fi_addr_t index, void *address, size_t *length)
{
	struct address_vector *av = (struct address_vector *)fid;
	const struct entry *entry;

	pthread_mutex_lock(&av->bindable.lock);
	entry = find(av, index);
	if (entry && *length)
		memcpy(address, entry->address, SL_MIN(*length, sizeof(entry->address)));
	pthread_mutex_unlock(&av->bindable.lock);
	if (!entry)
		return -FI_EINVAL;
	*length = SLUICE_ADDRESS_SIZE;
	return 0;
}

static const char *format_address(struct fid_av *fid, const void *address, char *buffer,
                                  size_t *length)
{
	char digits[2 * SLUICE_ADDRESS_SIZE + 1];

	for (size_t i = 0; i < SLUICE_ADDRESS_SIZE; i++)
		snprintf(digits + 2 * i, 3, "%02x", ((const unsigned char *)address)[i]);
	*length = (size_t)snprintf(buffer, *length, SL_FI_NAME "://%s", digits) + 1;
	return buffer;
}

static int close_av(struct fid *fid)
{
	struct address_vector *av = (struct address_vector *)fid;
	const int error = sl_fi_bindable_destroy(&av->bindable);

	if (error)
		return error;
	free(av->entries);
	free(av);
	return 0;
}

static struct fi_ops object_ops = SL_FI_OBJECT_OPS(close_av, sl_fi_no_control);

static struct fi_ops_av av_ops = {
	.size = sizeof(av_ops),
	.insert = insert,
	.remove = remove_addresses,
	.lookup = look_up,
	.straddr = format_address,
	SL_FI_UNSUPPORTED(fi_ops_av, insertsvc),
	SL_FI_UNSUPPORTED(fi_ops_av, insertsym),
	SL_FI_UNSUPPORTED(fi_ops_av, av_set),
};

int sl_fi_av_open(struct fid_domain *domain_fid, struct fi_av_attr *attr, struct fid_av **result,
                  void *context)
{
	struct address_vector *av;

	if (attr->name || attr->rx_ctx_bits || attr->flags & ~FI_SYMMETRIC)
		return -FI_ENOSYS;
	av = calloc(1, sizeof(*av));
	if (!av)
		return -FI_ENOMEM;
	if (attr->type == FI_AV_UNSPEC)
		attr->type = FI_AV_TABLE;
	av->fid.fid = (struct fid){ FI_CLASS_AV, context, &object_ops };
	av->fid.ops = &av_ops;
	sl_fi_bindable_init(&av->bindable, domain_fid);
	*result = &av->fid;
	return 0;
}

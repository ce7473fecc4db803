/* av.c: an address vector. Both types hand out the lowest index that is not in use. */
#include <inttypes.h>
#include <stdio.h>

#include "hosts/libfabric/endpoint.h"

/* No peer has this index, so the engine refuses it. */
#define REMOVED_PEER (SLUICE_ANY_PEER - 1)

struct entry {
	unsigned char address[SLUICE_ADDRESS_SIZE];
	bool removed;
};

struct address_vector {
	struct sl_fi_bindable bindable;
	struct entry *entries;
	size_t count, capacity;
	size_t used_below; /* no entry before this one is removed */
};

static int set_slot(struct sl_fi_endpoint *endpoint, size_t slot, sluice_peer peer)
{
	struct sl_fi_peers *peers = endpoint->peers;

	if (!peers || slot == peers->capacity) {
		const size_t capacity = MAX(2 * slot, 64);
		struct sl_fi_peers *larger = malloc(sizeof(*larger) + capacity * sizeof(peer));

		if (!larger)
			return -FI_ENOMEM;
		larger->outgrown = peers;
		larger->count = slot;
		larger->capacity = capacity;
		if (peers)
			memcpy(larger->slots, peers->slots, slot * sizeof(peer));
		endpoint->peers = peers = larger;
	}
	peers->slots[slot] = peer;
	peers->count = MAX(peers->count, slot + 1);
	return 0;
}

static int update_slot(struct sl_fi_endpoint *endpoint, size_t slot, const struct entry *entry)
{
	const struct sl_fi_peers *peers = endpoint->peers;
	sluice_peer peer = REMOVED_PEER;
	int error;

	if (slot < peers->count && (entry->removed || peers->slots[slot] != REMOVED_PEER))
		return 0;
	error = entry->removed ? 0 : sluice_peer_add(endpoint->engine, entry->address, &peer);
	return error ? error : set_slot(endpoint, slot, peer);
}

int sl_fi_learn_peers(struct sl_fi_endpoint *endpoint, fi_addr_t address)
{
	struct address_vector *av = (struct address_vector *)endpoint->av.target;
	size_t slot;
	int error = 0;

	if (!endpoint->engine)
		return sl_fi_not_enabled();
	pthread_mutex_lock(&av->bindable.lock);
	slot = endpoint->peer_slots;
	while (slot <= av->count && !(error = update_slot(endpoint, slot, &av->entries[slot - 1])))
		slot++;
	endpoint->peer_slots = slot;
	pthread_mutex_unlock(&av->bindable.lock);
	if (address + 1 < slot)
		return 0;
	return error ? error
	             : sl_fi_refuse(-FI_EINVAL,
	                            "address %" PRIu64 " did not come from fi_av_insert", address);
}

int sl_fi_av_attach(struct sl_fi_endpoint *endpoint)
{
	const int error = set_slot(endpoint, 0, SLUICE_ANY_PEER);

	endpoint->peer_slots = !error;
	sl_fi_set_listed(&endpoint->av, !error);
	return error;
}

void sl_fi_av_detach(struct sl_fi_endpoint *endpoint)
{
	struct sl_fi_peers *peers;

	sl_fi_set_listed(&endpoint->av, false);
	endpoint->peer_slots = 0;
	peers = atomic_exchange(&endpoint->peers, NULL);
	while (peers) {
		struct sl_fi_peers *outgrown = peers->outgrown;

		free(peers);
		peers = outgrown;
	}
}

static size_t lowest_unused(struct address_vector *av)
{
	while (av->used_below < av->count && !av->entries[av->used_below].removed)
		av->used_below++;
	return av->used_below;
}

static int store(struct address_vector *av, size_t index, const void *bytes)
{
	const int error = sluice_check_address(bytes);
	struct sl_fi_binding *binding;

	if (error)
		return error;
	if (index == av->capacity) {
		const size_t capacity = av->capacity + av->capacity / 2 + 16;
		struct entry *entries = reallocarray(av->entries, capacity, sizeof(*entries));

		if (!entries)
			return -FI_ENOMEM;
		av->entries = entries;
		av->capacity = capacity;
	}
	memcpy(av->entries[index].address, bytes, SLUICE_ADDRESS_SIZE);
	av->entries[index].removed = false;
	av->count = MAX(av->count, index + 1);
	LIST_FOREACH (binding, &av->bindable.bindings, node)
		if (binding->endpoint->peer_slots > index + 1)
			binding->endpoint->peer_slots = index + 1;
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
		const size_t index = lowest_unused(av);
		const int error =
			store(av, index, (const char *)addresses + i * SLUICE_ADDRESS_SIZE);

		if (indices)
			indices[i] = error ? FI_ADDR_NOTAVAIL : index;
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
	struct sl_fi_binding *binding;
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
		av->used_below = MIN(av->used_below, indices[i]);
		LIST_FOREACH (binding, &av->bindable.bindings, node) {
			struct sl_fi_peers *peers = binding->endpoint->peers;

			if (indices[i] + 1 < peers->count)
				peers->slots[indices[i] + 1] = REMOVED_PEER;
		}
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
		memcpy(address, entry->address, MIN(*length, sizeof(entry->address)));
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

	if (!av->bindable.users)
		free(av->entries);
	return sl_fi_bindable_close(fid);
}

static struct fi_ops object_ops = SL_FI_OBJECT_OPS(close_av, sl_fi_unsupported, sl_fi_unsupported);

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
	av = sl_fi_bindable_new(sizeof(*av), (struct fid){ FI_CLASS_AV, context, &object_ops },
	                        domain_fid);
	if (!av)
		return -FI_ENOMEM;
	if (attr->type == FI_AV_UNSPEC)
		attr->type = FI_AV_TABLE;
	av->bindable.av.ops = &av_ops;
	*result = &av->bindable.av;
	return 0;
}

/* list.h: intrusive circular lists. A node that is on no list points to itself. */
#ifndef SL_BASE_LIST_H
#define SL_BASE_LIST_H

#include "base/compiler.h"

struct sl_list {
	struct sl_list *next, *previous;
};

// NOLINTBEGIN(bugprone-macro-parentheses): `node` is a name to declare
#define sl_list_each(node, list) \
	for (struct sl_list *node = (list)->next; node != (list); node = node->next)

/* The body may remove `node`, and no other. */
#define sl_list_each_safe(node, list)                                                        \
	for (struct sl_list *node = (list)->next, *node##_next = node->next; node != (list); \
	     node = node##_next, node##_next = node->next)

// NOLINTEND(bugprone-macro-parentheses)

static inline void sl_list_init(struct sl_list *list)
{
	list->next = list->previous = list;
}

#define sl_list_init_all(...)                                                                  \
	for (struct sl_list **each = (struct sl_list *[]){ __VA_ARGS__, NULL }; *each; each++) \
	sl_list_init(*each)

static inline bool sl_list_empty(const struct sl_list *list)
{
	return list->next == list;
}

/* Puts `node` before `list`: at the end, when that is a list's head. */
static inline void sl_list_append(struct sl_list *list, struct sl_list *node)
{
	struct sl_list *last = list->previous;

	node->next = list;
	node->previous = last;
	last->next = node;
	list->previous = node;
}

/* For a node that is kept initialised, and may be on the list already. */
static inline void sl_list_append_once(struct sl_list *list, struct sl_list *node)
{
	if (sl_list_empty(node))
		sl_list_append(list, node);
}

/* Leaves the node's own pointers stale. */
static inline void sl_list_unlink(struct sl_list *node)
{
	struct sl_list *next = node->next, *previous = node->previous;

	previous->next = next;
	next->previous = previous;
}

static inline void sl_list_remove(struct sl_list *node)
{
	sl_list_unlink(node);
	sl_list_init(node);
}

static inline struct sl_list *sl_list_pop(struct sl_list *list)
{
	struct sl_list *first = list->next;

	if (first == list)
		return NULL;
	sl_list_remove(first);
	return first;
}

/* Makes `node` the first, with those before it moved to the end. */
static inline void sl_list_rotate(struct sl_list *list, struct sl_list *node)
{
	sl_list_unlink(list);
	sl_list_append(node, list);
}

/* Moves all of `from` to the end of `list`. */
static inline void sl_list_splice(struct sl_list *list, struct sl_list *from)
{
	if (sl_list_empty(from))
		return;
	from->next->previous = list->previous;
	list->previous->next = from->next;
	from->previous->next = list;
	list->previous = from->previous;
	sl_list_init(from);
}

#endif

/* environment.h: joins sluice-run's settings with those that it inherits.
 *
 * What does not conflict stays. What does is replaced, and named on standard error. Applying a
 * setting to its own result changes nothing and says nothing.
 *
 * A selection is a list between commas, of what to use or, after a caret, of what to leave out.
 */
#ifndef SL_TOOLS_ENVIRONMENT_H
#define SL_TOOLS_ENVIRONMENT_H

#include "settings.h"

#define SL_MCA "OMPI_MCA_"

/* The variable's value, which is empty if it is not set. */
const char *sl_inherited(const char *name);

/* Returns the next item of *@list, which the caller frees, or NULL at its end. */
char *sl_take_item(const char **list, char separator);
bool sl_has_item(const char *list, const char *item, char separator);
/* Appends to the allocated *@list, unless it has the item. */
void sl_add_item(char **list, const char *item, char separator);

/* Whether @selection lets in every one of @items. */
bool sl_admits(const char *selection, const char *items);

void sl_print_setting(const char *name, const char *value);
void sl_set(const struct sl_launch *launch, const char *name, const char *value);
void sl_set_unless_chosen(const struct sl_launch *launch, const char *name, const char *value);

/* In these, @why gives the cause of a conflict and its cure. */

/* Replaces an inherited value that is known to conflict. */
void sl_replace(const struct sl_launch *launch, const char *name, const char *value,
                const char *why);
/* Any other value conflicts, but for another spelling of on or off. */
void sl_require(const struct sl_launch *launch, const char *name, const char *value,
                const char *why);
/* Narrows a selection to @items. One that does not admit them conflicts. */
void sl_select(const struct sl_launch *launch, const char *name, const char *items,
               const char *why);
/* Makes a selection admit @needed and none of @unwanted, and keeps the rest of it. */
void sl_exclude(const struct sl_launch *launch, const char *name, const char *unwanted,
                const char *needed, const char *why);

/* Makes an inherited selection admit @item, without a word. */
void sl_readmit(const char *name, const char *item);

#endif

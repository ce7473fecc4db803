/* fit.c: whether this build has the layouts of the Open MPI that is running. */
#include "hosts/ompi/build.h"
#include "hosts/ompi/host.h"
#include "ompi/message/message.h"
#include "ompi/win/win.h"

#define TEXT(number) #number
#define RELEASE_TEXT(major, minor, patch) TEXT(major) "." TEXT(minor) "." TEXT(patch)
#define LAYOUT(type)                                                            \
	{                                                                       \
		OBJ_CLASS(type), sizeof(type), "its " #type " has another size" \
	}

/* Equal sizes do not prove equal offsets, so two releases must also be known to agree.
 * scripts/ompi-headers has the same ranges. */
static bool same_layouts(struct sl_ompi_release host)
{
	static const struct {
		int major, minor, first, last;
	} ranges[] = { { 4, 1, 0, 8 }, { 5, 0, 7, 11 } };
	const int ours = OMPI_RELEASE_VERSION;

	if (host.major != OMPI_MAJOR_VERSION || host.minor != OMPI_MINOR_VERSION)
		return false;
	for (size_t i = 0; i < SL_OMPI_COUNT(ranges); i++)
		if (host.major == ranges[i].major && host.minor == ranges[i].minor &&
		    SL_OMPI_MIN(host.patch, ours) >= ranges[i].first &&
		    host.patch <= ranges[i].last && ours <= ranges[i].last)
			return true;
	return host.patch == ours;
}

/* A class holds the size that the host gave its type, at an offset that no setting moves. */
static const char *misfit(struct sl_ompi_release host)
{
	static const struct {
		const opal_class_t *class;
		size_t size;
		const char *complaint;
	} layouts[] = { LAYOUT(opal_object_t),       LAYOUT(opal_convertor_t),
		        LAYOUT(opal_hash_table_t),   LAYOUT(ompi_request_t),
		        LAYOUT(ompi_communicator_t), LAYOUT(ompi_group_t),
		        LAYOUT(ompi_datatype_t),     LAYOUT(ompi_message_t),
		        LAYOUT(ompi_win_t) };

	if (!same_layouts(host))
		return "it is for " RELEASE_TEXT(OMPI_MAJOR_VERSION, OMPI_MINOR_VERSION,
		                                 OMPI_RELEASE_VERSION);
	for (size_t i = 0; i < SL_OMPI_COUNT(layouts); i++)
		if (layouts[i].class->cls_sizeof != layouts[i].size)
			return layouts[i].complaint;
	return NULL;
}

_Static_assert(sizeof(sl_pml_component) <= SL_OMPI_COMPONENT_MAX &&
                       sizeof(sl_osc_component) <= SL_OMPI_COMPONENT_MAX,
               "the loader has room for each");

const struct sl_ompi_build sl_ompi_build = { .misfit = misfit,
	                                     .pml = &sl_pml_component,
	                                     .osc = &sl_osc_component,
	                                     .pml_size = sizeof(sl_pml_component),
	                                     .osc_size = sizeof(sl_osc_component) };

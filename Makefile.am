ACLOCAL_AMFLAGS = -I m4

AM_CPPFLAGS = -D_GNU_SOURCE -I$(top_srcdir)/include -I$(top_srcdir)/src
AM_CFLAGS = -std=c11 -pthread $(WARNINGS) $(OTHER_LTO_CFLAGS)

# Each folder's Makemodule.am adds to these.
bin_PROGRAMS =
noinst_PROGRAMS =
check_PROGRAMS =
EXTRA_PROGRAMS =
lib_LTLIBRARIES =
noinst_LTLIBRARIES =
check_LTLIBRARIES =
man_MANS =
TESTS =
CLEANFILES =
EXTRA_DIST = autogen.sh CHANGELOG.md LICENSE README.md

include src/Makemodule.am
include src/gpu/Makemodule.am
include src/heap/Makemodule.am
include src/hosts/libfabric/Makemodule.am
include src/hosts/ompi/Makemodule.am
include tools/Makemodule.am
include examples/Makemodule.am
include man/Makemodule.am
include packaging/Makemodule.am
include tests/unit/Makemodule.am
include tests/simulation/Makemodule.am
include tests/api/Makemodule.am
include tests/gpu/Makemodule.am
include tests/kernel/Makemodule.am
include tests/hosts/Makemodule.am
include tests/tools/Makemodule.am

# These go into the tarball whole, with what make does not build.
EXTRA_DIST += .ci .clang-format .clang-tidy bench debian docs scripts tests/runner

dist-hook:
	find "$(distdir)" -name __pycache__ -prune -exec rm -rf {} +

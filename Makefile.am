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
include src/provider/Makemodule.am
include tools/Makemodule.am
include examples/Makemodule.am
include man/Makemodule.am
include tests/unit/Makemodule.am
include tests/api/Makemodule.am
include tests/sim/Makemodule.am
include tests/fuzz/Makemodule.am
include tests/cost/Makemodule.am
include tests/remap/Makemodule.am

# Folders that make does not build go into the tarball whole.
EXTRA_DIST += .ci .clang-format .clang-tidy bench debian docs scripts \
	tests/cases tests/conformance tests/guest tests/model tests/mpi tests/mutants \
	tests/packaging tests/runner tests/sim/.clang-format

dist-hook:
	find "$(distdir)" -name __pycache__ -prune -exec rm -rf {} +

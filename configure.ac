AC_PREREQ([2.69])
AC_INIT([Sluice], [0.1.0], [], [sluice])
AC_CONFIG_AUX_DIR([build-aux])
AC_CONFIG_MACRO_DIR([m4])
AM_INIT_AUTOMAKE([foreign subdir-objects tar-ustar -Wall -Wno-portability])
AM_SILENT_RULES([yes])

AC_PROG_CC
AM_PROG_AR
LT_INIT([disable-static])
PKG_PROG_PKG_CONFIG

AC_CHECK_HEADER([infiniband/verbs.h], [],
	[AC_MSG_ERROR([rdma-core's headers are missing: install libibverbs-dev or rdma-core-devel])])
AC_CHECK_HEADER([rdma/fabric.h], [],
	[AC_MSG_ERROR([libfabric's headers are missing: install libfabric-dev or libfabric-devel])])
PKG_CHECK_MODULES([HWLOC], [hwloc >= 2.0], [],
	[AC_MSG_ERROR([hwloc 2 is missing: install libhwloc-dev or hwloc-devel])])
PKG_CHECK_MODULES([CMOCKA], [cmocka], [have_cmocka=yes], [have_cmocka=no])
AM_CONDITIONAL([HAVE_CMOCKA], [test "$have_cmocka" = yes])
AC_SEARCH_LIBS([dlopen], [dl])

AC_ARG_ENABLE([werror], [AS_HELP_STRING([--enable-werror], [treat warnings as errors])])
WARNINGS="-Wall -Wextra -Wshadow -Wstrict-prototypes -Wmissing-prototypes -Wformat=2 -Wundef -Wvla"
AS_IF([test "$enable_werror" = yes], [WARNINGS="$WARNINGS -Werror"])
AC_SUBST([WARNINGS])

ENGINE_CFLAGS="-fvisibility=hidden -fno-semantic-interposition -fno-strict-aliasing"
AC_SUBST([ENGINE_CFLAGS])

AC_CONFIG_FILES([Makefile sluice.pc])
AC_OUTPUT

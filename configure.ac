AC_PREREQ([2.69])
AC_INIT([Sluice], [0.2.0], [], [sluice])
AC_CONFIG_AUX_DIR([build-aux])
AC_CONFIG_MACRO_DIR([m4])
AM_INIT_AUTOMAKE([foreign subdir-objects tar-ustar -Wall -Wno-portability])
AM_SILENT_RULES([yes])

AC_PROG_CC
AM_PROG_AR
LT_INIT([disable-static])
PKG_PROG_PKG_CONFIG

dnl SL_NEED_DECL(NAME, HEADER, WHAT, CURE): NAME is the newest thing that Sluice takes from WHAT.
dnl A version number would not do, since RHEL's headers have more than theirs says.
AC_DEFUN([SL_NEED_DECL], [AC_CHECK_DECL([$1], [],
	[AC_MSG_ERROR([<$2> has no $1, and Sluice needs $3: $4])],
	[@%:@define _GNU_SOURCE
@%:@include <$2>])])

SL_NEED_DECL([memfd_create], [sys/mman.h], [glibc 2.27 or later],
	[build on RHEL 8 or a newer system])
SL_NEED_DECL([UFFDIO_WRITEPROTECT], [linux/userfaultfd.h],
	[the kernel headers of Linux 5.7 or later, or of RHEL 8.9],
	[update linux-libc-dev or kernel-headers; the running kernel may be older])
AC_CHECK_HEADER([infiniband/verbs.h], [],
	[AC_MSG_ERROR([rdma-core's headers are missing: install libibverbs-dev or rdma-core-devel])])
SL_NEED_DECL([ibv_is_fork_initialized], [infiniband/verbs.h], [the headers of rdma-core 35 or later],
	[update libibverbs-dev or rdma-core-devel, or name newer ones with CPPFLAGS=-IFOLDER])
AC_CHECK_HEADER([rdma/fabric.h], [],
	[AC_MSG_ERROR([libfabric's headers are missing: install libfabric-dev or libfabric-devel])])
AC_CHECK_HEADER([rdma/providers/fi_prov.h], [], [AC_MSG_ERROR(m4_normalize([
	<rdma/providers/fi_prov.h> is missing, and Sluice needs the headers of libfabric 1.16 or later:
	update libfabric-dev or libfabric-devel, or name newer ones with CPPFLAGS=-IFOLDER]))])
PKG_CHECK_MODULES([HWLOC], [hwloc >= 2.0], [],
	[AC_MSG_ERROR([hwloc 2 is missing: install libhwloc-dev or hwloc-devel])])
PKG_CHECK_MODULES([JANSSON], [jansson], [],
	[AC_MSG_ERROR([jansson is missing: install libjansson-dev or jansson-devel, or jansson from conda-forge or Spack])])
PKG_CHECK_MODULES([CMOCKA], [cmocka], [have_cmocka=yes], [have_cmocka=no])
AM_CONDITIONAL([HAVE_CMOCKA], [test "$have_cmocka" = yes])
AC_SEARCH_LIBS([dlopen], [dl])

AC_ARG_ENABLE([werror], [AS_HELP_STRING([--enable-werror], [treat warnings as errors])])
WARNINGS="-Wall -Wextra -Wshadow -Wstrict-prototypes -Wmissing-prototypes -Wformat=2 -Wundef -Wvla"
AS_IF([test "$enable_werror" = yes], [WARNINGS="$WARNINGS -Werror"])
AC_SUBST([WARNINGS])

ENGINE_CFLAGS="-fvisibility=hidden -fno-semantic-interposition -fno-strict-aliasing"

dnl The fast path crosses the engine's files and the provider's, so they are optimised as one. Where
dnl objects can also hold plain code, tools and tests link that, which is many times quicker.
AC_ARG_ENABLE([lto], [AS_HELP_STRING([--disable-lto], [do without link-time optimisation])], [],
	[AS_CASE(["$CFLAGS"], [*-fsanitize*|*coverage*|*-O0*], [enable_lto=no], [enable_lto=auto])])

dnl SL_TRY_LTO(ENGINE-FLAGS, OTHER-FLAGS): takes them if they survive an archive, as the engine must.
AC_DEFUN([SL_TRY_LTO], [AS_IF([test "$enable_lto" != no && test -z "$engine_lto"], [
	AC_MSG_CHECKING([whether $CC links with $1])
	echo 'int part(void); int part(void) { return 0; }' >conftest_part.c
	echo 'int part(void); int main(void) { return part(); }' >conftest.c
	AS_IF([{ $CC $CFLAGS -Werror $1 -c conftest_part.c && $AR cr conftest.a conftest_part.o &&
		$RANLIB conftest.a && $CC $CFLAGS $LDFLAGS $1 -o conftest conftest.c conftest.a
		} >&AS_MESSAGE_LOG_FD 2>&1],
		[engine_lto="$1" OTHER_LTO_CFLAGS="$2"; AC_MSG_RESULT([yes])], [AC_MSG_RESULT([no])])
	rm -f conftest*])])
engine_lto= OTHER_LTO_CFLAGS=
SL_TRY_LTO([-flto=auto -ffat-lto-objects], [-fno-lto])
SL_TRY_LTO([-flto], [-flto])
AS_IF([test "$enable_lto" = yes && test -z "$engine_lto"],
	[AC_MSG_ERROR([$CC, $AR and the linker cannot optimise at link time: drop --enable-lto])])
AC_SUBST([OTHER_LTO_CFLAGS])
AC_SUBST([ENGINE_CFLAGS], ["$ENGINE_CFLAGS $engine_lto"])

AC_ARG_WITH([ompi], [AS_HELP_STRING([--with-ompi=PREFIX],
	[build the native components for this Open MPI too, beside those on the path; may be repeated])])

dnl SL_TRY_OMPI(PREFIX, IF-NOT): builds for that Open MPI, or has the reason in $sl_answer.
AC_DEFUN([SL_TRY_OMPI], [AC_MSG_CHECKING([for the headers of the Open MPI in $1])
	AS_IF([sl_answer=`CC=$CC bash "$srcdir/scripts/ompi-headers" --flags "$1" 2>&1`], [
		sl_name=`echo "$sl_answer" | sed 1q`
		AS_MKDIR_P([src/hosts/ompi])
		echo "$sl_answer" | sed 1d >"src/hosts/ompi/$sl_name.flags"
		AS_CASE([" $OMPI_BUILDS "], [*" $sl_name "*], [], [OMPI_BUILDS="$OMPI_BUILDS $sl_name"])
		AC_MSG_RESULT([yes])], [AC_MSG_RESULT([no]); sl_answer=${sl_answer@%:@*: }; $2])])

dnl Autoconf keeps only the last of a repeated option.
OMPI_BUILDS=
eval "set -- $ac_configure_args"
while test $@%:@ != 0; do
	AS_CASE([$1], [--with-ompi=yes | --with-ompi=no], [],
		[--with-ompi=*], [sl_prefix=${1@%:@*=}
		SL_TRY_OMPI([$sl_prefix], [AC_MSG_ERROR([$sl_answer])])])
	shift
done
AS_IF([test "$with_ompi" != no && test "$cross_compiling" != yes], [
	for sl_info in `bash -c 'type -aP ompi_info | xargs -r realpath | sort -u'`; do
		SL_TRY_OMPI([${sl_info%/bin/*}], [AC_MSG_WARN([$sl_answer])])
	done])
AS_IF([test "$with_ompi" = yes && test -z "$OMPI_BUILDS"],
	[AC_MSG_ERROR([no Open MPI on the path can be built for; name one with --with-ompi=PREFIX])])
AC_SUBST([OMPI_BUILDS])

AC_CONFIG_FILES([Makefile sluice.pc])
AC_OUTPUT

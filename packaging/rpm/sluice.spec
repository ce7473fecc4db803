# rpmbuild -tb sluice-VERSION.tar.gz [OPTION...]
#
#   --define 'ompi_prefix FOLDER'    the Open MPI to build for, if it is not the distribution's
#   --define 'ompi_version RELEASE'  its release, if it lacks its internal headers, as most do; put
#                                    openmpi-RELEASE.tar.bz2 beside Sluice's tarball
#   --without openmpi                no native components
%bcond_without openmpi

Name:           sluice
Version:        0.2.0
Release:        1%{?dist}
Summary:        MPI transport for RDMA, TCP and shared memory
License:        BSD-3-Clause
Source0:        sluice-%{version}.tar.gz
%if %{defined ompi_version}
Source1:        openmpi-%{ompi_version}.tar.bz2
%endif
ExclusiveArch:  x86_64 aarch64

BuildRequires:  gcc
BuildRequires:  make
BuildRequires:  hwloc-devel >= 2.0
BuildRequires:  jansson-devel
BuildRequires:  libfabric-devel >= 1.16
BuildRequires:  pkgconfig
BuildRequires:  rdma-core-devel >= 35
%if %{with openmpi} && %{undefined ompi_prefix}
%global ompi_prefix %{_libdir}/openmpi
%global ompi_package openmpi
BuildRequires:  openmpi-devel
%endif
%if %{defined ompi_version}
# To configure Open MPI's source.
BuildRequires:  bzip2
BuildRequires:  gcc-c++
BuildRequires:  perl
BuildRequires:  util-linux
BuildRequires:  libevent-devel
%{?ompi_package:BuildRequires: pmix-devel}
%endif

# Both are opened at run time, and only where they are installed.
Recommends:     libfabric
Recommends:     libibverbs

# Nothing links to the hosts' modules.
%global __provides_exclude_from ^%{_libdir}/(libfabric|sluice)/

%description
Sluice carries the point-to-point and one-sided traffic of an unmodified
Open MPI, MPICH, MVAPICH or Intel MPI over InfiniBand, RoCE, TCP and shared
memory.

This package has the library, the components for Open MPI, the libfabric
provider, and the tools.

%package devel
Summary:        Development files for Sluice
Requires:       %{name}%{?_isa} = %{version}-%{release}

%description devel
The headers, pkg-config file, manual and examples of Sluice's C API.

%if %{with openmpi}
%package openmpi
Summary:        Sluice as Open MPI's default
Requires:       %{name}%{?_isa} = %{version}-%{release}
%{?ompi_package:Requires: %{ompi_package}%{?_isa}}

%description openmpi
This package links Sluice's components into Open MPI's own folder, so that
every job takes them with no sluice-run.
%endif

%prep
%setup -q

%build
%if %{with openmpi} && %{defined ompi_version}
export XDG_CACHE_HOME="$PWD/cache"
scripts/ompi-headers %{ompi_prefix} %{SOURCE1}
%endif
%configure --docdir=%{_docdir}/%{name} %{?with_openmpi:--with-ompi=%{ompi_prefix}} --without-ompi
%make_build

%install
%make_install
find %{buildroot} -name '*.la' -delete
# The search paths lead here with no module, and programs need no run path.
rm -r %{buildroot}%{_datadir}/modulefiles
sed -i 's/ -Wl,-rpath,[^ ]*//' %{buildroot}%{_libdir}/pkgconfig/sluice.pc
cp -r README.md CHANGELOG.md docs %{buildroot}%{_docdir}/%{name}
# rpm strips, and finds the needs of, only what is executable.
chmod 755 %{buildroot}%{_libdir}/sluice/*.so
%if %{with openmpi}
folder=$(%{ompi_prefix}/bin/ompi_info --parsable --path pkglibdir | cut -d: -f3)
mkdir -p "%{buildroot}$folder"
for name in pml osc; do
    ln -s "$(realpath -m --relative-to="$folder" %{_libdir}/sluice)/mca_${name}_sluice.so" "%{buildroot}$folder"
    echo "$folder/mca_${name}_sluice.so"
done >openmpi.files
%endif
# The hosts' modules name the library's folder, so that a copy of one works anywhere.
export QA_RPATHS=0x0001

%files
%license LICENSE
%doc %{_docdir}/%{name}
%exclude %{_docdir}/%{name}/examples
%{_bindir}/sluice-*
%{_libdir}/libsluice.so.0*
%{_libdir}/libfabric/
%{_libdir}/sluice/
%{_mandir}/man[157]/*

%files devel
%doc %{_docdir}/%{name}/examples
%{_includedir}/sluice*
%{_libdir}/libsluice.so
%{_libdir}/pkgconfig/sluice.pc
%{_mandir}/man3/*

%if %{with openmpi}
%files openmpi -f openmpi.files
%endif

%changelog
* Thu Dec 31 2026 The Sluice contributors - 0.2.0-1
- First rpm. CHANGELOG.md has the changes, and the steps of an upgrade.

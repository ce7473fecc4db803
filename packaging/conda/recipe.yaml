# SOURCE_TARBALL=/path/to/sluice-VERSION.tar.gz rattler-build build -r packaging/conda -c conda-forge
#
# For another Open MPI, set OPENMPI_VERSION, and OPENMPI_TARBALL to the path of its source.
context:
  version: "0.2.0"
  openmpi_version: ${{ env.get("OPENMPI_VERSION", default="5.0.11") }}

package:
  name: sluice
  version: ${{ version }}

source:
  - path: ${{ env.get("SOURCE_TARBALL") }}
  # conda-forge's Open MPI lacks the internal headers that the native components need.
  - if: env.exists("OPENMPI_TARBALL")
    then:
      path: ${{ env.get("OPENMPI_TARBALL", default="") }}
      file_name: openmpi-source
    else:
      url: https://download.open-mpi.org/release/open-mpi/v5.0/openmpi-5.0.11.tar.bz2
      sha256: e668a3c4acd50c41dc204c8a6dd98a611e0f26af89cf677577fa9be8a2698003
      file_name: openmpi-source

build:
  number: 0
  skip: not linux
  script:
    - export XDG_CACHE_HOME="$PWD/cache"
    - scripts/ompi-headers "$PREFIX" openmpi-source
    - export CPPFLAGS="$CPPFLAGS -idirafter $BUILD_PREFIX/include"
    - ./configure --prefix="$PREFIX" --with-ompi="$PREFIX" --without-ompi
    - make -j"$CPU_COUNT" install
    - find "$PREFIX/lib" -name '*sluice*.la' -delete
    - rm -r "$PREFIX/share/modulefiles/sluice"

requirements:
  build:
    - ${{ compiler("c") }}
    - ${{ compiler("cxx") }}
    - ${{ stdlib("c") }}
    # For its headers only, which this build still holds. The provider runs under any later libfabric.
    - libfabric ==1.22.0 *_2
    - make
    - perl
    - pkg-config
  host:
    - jansson
    - libhwloc
    - openmpi ==${{ openmpi_version }}
    - rdma-core >=35
  # Sluice links to no MPI, and serves MPICH and MVAPICH too.
  ignore_run_exports:
    from_package:
      - ${{ compiler("cxx") }}
      - openmpi
  run_constraints:
    - openmpi ==${{ openmpi_version }}
  run_exports:
    - ${{ pin_subpackage("sluice", upper_bound="x") }}

tests:
  - script:
      - sluice-run --env | grep -F "$PREFIX/lib/sluice"
      - ls "$PREFIX"/lib/sluice/ompi-*.so

about:
  summary: MPI transport for RDMA, TCP and shared memory
  license: BSD-3-Clause
  license_file: LICENSE

import os
from typing import List

from spack_repo.builtin.build_systems.autotools import AutotoolsPackage

from spack.package import *

# The SHA-256 of each release's tarball.
OPENMPI_SOURCES = {
    "5.0.11": "e668a3c4acd50c41dc204c8a6dd98a611e0f26af89cf677577fa9be8a2698003",
    "5.0.10": "0acecc4fc218e5debdbcb8a41d182c6b0f1d29393015ed763b2a91d5d7374cc6",
    "5.0.9": "dfb72762531170847af3e4a0f21d77d7b23cf36f67ce7ce9033659273677d80b",
    "5.0.8": "53131e1a57e7270f645707f8b0b65ba56048f5b5ac3f68faabed3eb0d710e449",
    "5.0.7": "119f2009936a403334d0df3c0d74d5595a32d99497f9b1d41e90019fee2fc2dd",
    "5.0.6": "bd4183fcbc43477c254799b429df1a6e576c042e74a2d2f8b37d537b2ff98157",
    "5.0.5": "6588d57c0a4bd299a24103f4e196051b29e8b55fbda49e11d5b3d32030a32776",
    "5.0.4": "64526852cdd88b2d30e022087c16ab3e03806c451b10cd691d5c1ac887d8ef9d",
    "5.0.3": "990582f206b3ab32e938aa31bbf07c639368e4405dca196fabe7f0f76eeda90b",
    "5.0.2": "ee46ad8eeee2c3ff70772160bff877cbf38c330a0bc3b3ddc811648b3396698f",
    "5.0.1": "e357043e65fd1b956a47d0dae6156a90cf0e378df759364936c1781f1a25ef80",
    "5.0.0": "9d845ca94bc1aeb445f83d98d238cd08f6ec7ad0f73b0f79ec1668dbfdacd613",
    "4.1.8": "466f68e3132a1dc02710cc2011fafced8336d98359fa2dae4dddcfd5719f12a9",
    "4.1.7": "54a33cb7ad81ff0976f15a6cc8003c3922f0f3d8ceed14e1813ef3603f22cd34",
    "4.1.6": "f740994485516deb63b5311af122c265179f5328a0d857a567b85db00b11e415",
    "4.1.5": "a640986bc257389dd379886fdae6264c8cfa56bc98b71ce3ae3dfbd8ce61dbe3",
    "4.1.4": "92912e175fd1234368c8730c03f4996fe5942e7479bb1d10059405e7f2b3930d",
    "4.1.3": "3d81d04c54efb55d3871a465ffb098d8d72c1f48ff1cbaf2580eb058567c0a3b",
    "4.1.2": "9b78c7cf7fc32131c5cf43dd2ab9740149d9d87cadb2e2189f02685749a6b527",
    "4.1.1": "e24f7a778bd11a71ad0c14587a7f5b00e68a71aa5623e2157bafee3d44c07cda",
    "4.1.0": "73866fb77090819b6a8c85cb8539638d37d6877455825b74e289d647a39fd5b5",
}


class Sluice(AutotoolsPackage):
    """Sluice carries the point-to-point and one-sided traffic of an unmodified Open MPI, MPICH,
    MVAPICH or Intel MPI over InfiniBand, RoCE, TCP and shared memory."""

    # The tarball comes from the working directory, or from a mirror.
    url = f"file://{os.getcwd()}/sluice-0.2.0.tar.gz"
    manual_download = True

    license("BSD-3-Clause")

    # The tarball holds this file, so its checksum is not here.
    version("0.2.0")

    variant("openmpi", default=True, description="Build the native components for Open MPI")

    requires("platform=linux")

    depends_on("c", type="build")
    depends_on("pkgconfig", type="build")
    depends_on("hwloc@2:")
    depends_on("jansson")
    depends_on("libfabric@1.16:")
    depends_on("rdma-core@35:")

    # Open MPI installs no internal headers, so its source is configured for them.
    with when("+openmpi"):
        depends_on("openmpi@4.1.0:4.1.8,5.0.0:5.0.11")
        depends_on("cxx", type="build")
        depends_on("perl", type="build")

    for release, digest in OPENMPI_SOURCES.items():
        resource(
            name="openmpi",
            url="https://download.open-mpi.org/release/open-mpi/"
            f"v{release[:3]}/openmpi-{release}.tar.bz2",
            sha256=digest,
            expand=False,
            placement="openmpi-source",
            when=f"+openmpi ^openmpi@={release}",
        )

    def setup_build_environment(self, env: EnvironmentModifications) -> None:
        env.set("XDG_CACHE_HOME", join_path(self.stage.path, "cache"))

    def setup_run_environment(self, env: EnvironmentModifications) -> None:
        env.set("SLUICE_ROOT", self.prefix)

    @run_before("configure", when="+openmpi")
    def get_openmpi_headers(self) -> None:
        openmpi = self.spec["openmpi"]
        with working_dir(self.stage.source_path):
            Executable("scripts/ompi-headers")(
                openmpi.prefix, f"openmpi-source/openmpi-{openmpi.version}.tar.bz2"
            )

    def configure_args(self) -> List[str]:
        if self.spec.satisfies("+openmpi"):
            return [f"--with-ompi={self.spec['openmpi'].prefix}", "--without-ompi"]
        return ["--without-ompi"]

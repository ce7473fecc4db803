"""The transports that are compared, and the settings that select each of them."""

from __future__ import annotations

from dataclasses import dataclass, replace

MPIS = {
    "openmpi4": "Open MPI 4",
    "openmpi5": "Open MPI 5",
    "mpich": "MPICH",
    "mvapich": "MVAPICH",
}


@dataclass(frozen=True)
class Contender:
    name: str
    label: str
    mpi: str
    env: tuple[str, ...] = ()  # NAME=VALUE, for every rank
    on_sluice: bool = False


def mca(**parameters: str) -> tuple[str, ...]:
    return tuple(f"OMPI_MCA_{name}={value}" for name, value in parameters.items())


def sluice(mpi: str) -> Contender:
    return Contender(f"sluice-{mpi}", f"Sluice under {MPIS[mpi]}", mpi, on_sluice=True)


def trial(mpi: str, settings: str) -> Contender:
    return Contender(f"try {settings}", settings, mpi, tuple(settings.split()), on_sluice=True)


def host(mpi: str, env: tuple[str, ...] = ()) -> Contender:
    """An MPI on its own transport."""
    return Contender(mpi, MPIS[mpi], mpi, env)


def open_mpi_on_ucx(*env: str) -> Contender:
    ucx = mca(pml="ucx", pml_ucx_tls="any", pml_ucx_devices="any")
    return Contender("openmpi5-ucx", "Open MPI 5, UCX", "openmpi5", ucx + env)


def mvapich_on(name: str, label: str, netmod: str, setting: str) -> Contender:
    env = ("MPIR_CVAR_NOLOCAL=1", f"MPIR_CVAR_CH4_NETMOD={netmod}", setting)
    return Contender(name, label, "mvapich", env)


NODE_PEERS = [
    host("openmpi4", mca(pml="ob1", btl="self,vader")),
    host("openmpi5", mca(pml="ob1", btl="self,sm")),
    open_mpi_on_ucx("UCX_TLS=sm,self"),
    host("mpich"),
    host("mvapich"),
]

MVAPICH_RXM = mvapich_on("mvapich-rxm", "MVAPICH, ofi_rxm", "ofi", "FI_PROVIDER=verbs;ofi_rxm")

GUEST_PEERS = [
    mvapich_on("mvapich-ucx", "MVAPICH, UCX", "ucx", "UCX_TLS=rc_verbs,ud_verbs,self"),
    MVAPICH_RXM,
]

# On real adapters UCX is left to choose, since it has faster transports than plain verbs.
CLUSTER_PEERS = [
    *(host(mpi) for mpi in MPIS),
    open_mpi_on_ucx(),
    mvapich_on("mvapich-ucx", "MVAPICH, UCX", "ucx", "UCX_TLS=all"),
    MVAPICH_RXM,
]


def tcp_peers(loopback: bool) -> list[Contender]:
    """Between hosts, each chooses its own interface."""
    btl = mca(pml="ob1", btl="self,tcp") + (mca(btl_tcp_if_include="lo") if loopback else ())
    ucx = open_mpi_on_ucx("UCX_TLS=tcp,self", *(["UCX_NET_DEVICES=lo"] if loopback else []))
    ofi = mca(pml="cm", mtl="ofi", opal_common_ofi_provider_include="tcp;ofi_rxm", btl="self")
    iface = ("FI_TCP_IFACE=lo",) if loopback else ()
    mvapich = mvapich_on("mvapich-tcp", "MVAPICH, libfabric tcp", "ofi", "FI_PROVIDER=tcp")
    return [
        Contender("openmpi4-tcp", "Open MPI 4, btl/tcp", "openmpi4", btl),
        Contender("openmpi5-tcp", "Open MPI 5, btl/tcp", "openmpi5", btl),
        Contender("ucx-tcp", "Open MPI 5, UCX tcp", "openmpi5", ucx.env),
        Contender("libfabric-tcp", "Open MPI 5, libfabric tcp", "openmpi5", ofi + iface),
        replace(mvapich, env=mvapich.env + iface),
    ]


def with_cuda(who: Contender, label: str = "") -> Contender:
    """The packaged Open MPI has its support for GPUs turned off."""
    return replace(who, label=label or who.label, env=who.env + mca(opal_cuda_support="1"))


GPU_PEERS = [
    with_cuda(host("openmpi5", mca(pml="ob1", btl="self,smcuda")), "Open MPI 5, smcuda"),
    with_cuda(open_mpi_on_ucx("UCX_TLS=sm,self,cuda_copy,cuda_ipc"), "Open MPI 5, UCX cuda_ipc"),
]

# Bare verbs: a limit to measure against, and no peer.
PERFTEST = Contender("perftest", "perftest", "")

PEER_NAMES = sorted(
    {peer.name for peer in NODE_PEERS + CLUSTER_PEERS + tcp_peers(True) + [PERFTEST]}
)

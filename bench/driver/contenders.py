"""The transports that are compared, and the settings that select each of them."""

from __future__ import annotations

from dataclasses import dataclass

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

# Bare verbs: a limit to measure against, and no peer.
PERFTEST = Contender("perftest", "perftest", "")

PEER_NAMES = sorted({peer.name for peer in NODE_PEERS + CLUSTER_PEERS + [PERFTEST]})

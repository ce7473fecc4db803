"""Tasks on mpi4py.futures, which pairs synchronous sends with matched probes across threads."""

from mpi4py.futures import MPIPoolExecutor


def reverse(data):
    return data[::-1]


if __name__ == "__main__":
    tasks = [bytes(range(251)) * 3**power for power in range(8)] * 2
    with MPIPoolExecutor(max_workers=2) as pool:
        assert list(pool.map(reverse, tasks)) == [reverse(task) for task in tasks]
    print("futures passed")

"""Several processes under `torchrun`. With one process, each function is the obvious special case."""

import atexit
import os
from collections.abc import Iterable, Sequence

import torch
import torch.distributed as dist


def join() -> None:
    """Join the other processes, if `torchrun` started any."""
    if int(os.environ.get("WORLD_SIZE", 1)) > 1 and not dist.is_initialized():
        if torch.cuda.is_available():
            torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
        dist.init_process_group("cpu:gloo,cuda:nccl" if torch.cuda.is_available() else "gloo")
        atexit.register(_leave)


def _leave() -> None:
    """A group whose threads outlive the interpreter can abort a process that has finished its work."""
    if dist.is_initialized():
        dist.destroy_process_group()


def rank() -> int:
    return dist.get_rank() if dist.is_initialized() else 0


def world_size() -> int:
    return dist.get_world_size() if dist.is_initialized() else 1


def gather[T](value: T) -> list[T]:
    """Every rank's value, on every rank. It also makes the ranks wait for each other."""
    values = [value] * world_size()
    if len(values) > 1:
        dist.all_gather_object(values, value)
    return values


def shard[T](items: Sequence[T]) -> Sequence[T]:
    """This rank's part. No item is repeated to even the parts out."""
    return items[rank() :: world_size()]


def gather_shards[T](results: list[T]) -> list[T]:
    """One result per item of `shard`, from all ranks, in the items' order."""
    parts = gather(results)
    return [parts[index % len(parts)][index // len(parts)] for index in range(sum(map(len, parts)))]


def share(tensors: Iterable[torch.Tensor]) -> None:
    """Give every rank the first one's values."""
    for tensor in tensors if world_size() > 1 else ():
        dist.broadcast(tensor, 0)


def say(text: str) -> None:
    """Print once, not once per rank."""
    if rank() == 0:
        print(text, flush=True)

"""Copy fields to another device. A sparse tree goes by way of its record."""

from collections.abc import Sequence

from plait.storage.checkpoints.blocks import describe_nodes, restore_nodes
from plait.storage.dense import moved as moved_dense
from plait.storage.gpu.driver import Gpu
from plait.storage.sparse import Sparse
from plait.storage.store import Dense, Store
from plait.storage.trees import sparse_store


def moved(stores: Sequence[Store], gpu: Gpu | None) -> list[Store]:
    """Those that share a tree get one again, which has no other members."""
    copies: dict[Store, Store] = {store: moved_dense(store, gpu) for store in stores if isinstance(store, Dense)}
    sparse = [store for store in stores if isinstance(store, Sparse)]
    for nodes in dict.fromkeys(store.nodes for store in sparse):
        members = [store for store in sparse if store.nodes is nodes]
        record = describe_nodes(nodes, [store._member for store in members])
        twin = restore_nodes(record | {"device": gpu.name if gpu else "cpu"})
        for number, store in enumerate(members):
            copies[store] = sparse_store(twin, number, store.extents[: store.ndim], store._partial)
    return [copies[store] for store in stores]

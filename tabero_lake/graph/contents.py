"""What a graph holds, apart from the questions that it answers."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from tabero_lake.graph.constants import Constants
from tabero_lake.graph.edges import EdgeSet
from tabero_lake.graph.embedding import Embedding
from tabero_lake.graph.nodes import NodeTable


@dataclass(frozen=True, eq=False, repr=False)
class Contents:
    name: str
    nodes: NodeTable
    edges: EdgeSet
    constants: Constants
    demos: dict[str, np.ndarray]
    record: dict[str, Any]
    stale: bool = False
    embedding: Embedding | None = None

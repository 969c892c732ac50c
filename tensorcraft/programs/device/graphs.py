"""CUDA graphs: work that is described once, with its dependencies, and launched many times."""

from dataclasses import dataclass, field
from graphlib import CycleError, TopologicalSorter

from tensorcraft.programs.device.errors import CudaError
from tensorcraft.programs.device.work import Work


@dataclass(eq=False)
class Node:
    work: Work
    dependencies: list["Node"]


@dataclass(eq=False)
class Graph:
    nodes: list[Node] = field(default_factory=list)
    resets: list[Work] = field(default_factory=list)  # give its conditions their default values, before each launch

    def add(self, work: Work, dependencies: list[Node]) -> Node:
        self.nodes.append(Node(work, dependencies))
        return self.nodes[-1]

    def clone(self) -> "Graph":
        twins = {node: Node(node.work, []) for node in self.nodes}
        for node, twin in twins.items():
            twin.dependencies = [twins[dependency] for dependency in node.dependencies]
        return Graph(list(twins.values()), list(self.resets))

    def in_order(self) -> list[Node]:
        """Each node comes after those that it depends on."""
        try:
            return list(TopologicalSorter({node: node.dependencies for node in self.nodes}).static_order())
        except CycleError:
            raise CudaError from None


@dataclass(eq=False)
class Executable:
    """An instantiated graph. Later changes to the graph do not reach it."""

    work: dict[Node, Work]  # in the order in which it runs, by the graph's node
    resets: list[Work]

    @classmethod
    def of(cls, graph: Graph) -> "Executable":
        return cls({node: node.work for node in graph.in_order()}, list(graph.resets))

    @property
    def all_work(self) -> list[Work]:
        return [*self.resets, *self.work.values()]

    @property
    def topology(self) -> list[list[int]]:
        places = {node: place for place, node in enumerate(self.work)}
        return [sorted(places.get(other, -1) for other in node.dependencies) for node in self.work]


@dataclass(eq=False)
class Capture:
    """While streams are being captured, their work becomes nodes of a graph, and does not run."""

    graph: Graph
    origin: object  # the stream in which it began
    earlier_nodes: int  # how many the graph had then
    is_relaxed: bool  # the program may allocate and free memory meanwhile
    is_invalidated: bool = False

"""The graph: values, nodes and ordered use-lists. It holds no op semantics, and nothing in it recurses."""

cimport cython

from nncore.errors import Error
from nncore.ir.interface import Interface


# trashcan: freeing a long linked list must not overflow the C stack.
@cython.trashcan(True)
@cython.final
cdef class Use:
    """One operand slot of one node, linked into the use-list of the value that it reads."""

    cdef Node node
    cdef Py_ssize_t slot
    cdef Value value
    cdef Use earlier, later

    cdef void point_at(self, Value value):
        """The one setter of an edge: it keeps both ends. None only unlinks."""
        cdef Value old = self.value
        if old is not None:
            if self.earlier is None:
                old.first_use = self.later
            else:
                self.earlier.later = self.later
            if self.later is None:
                old.last_use = self.earlier
            else:
                self.later.earlier = self.earlier
            old.use_count -= 1
        self.value, self.earlier, self.later = value, None, None
        if value is not None:
            self.earlier = value.last_use
            if value.last_use is None:
                value.first_use = self
            else:
                value.last_use.later = self
            value.last_use = self
            value.use_count += 1


@cython.trashcan(True)
@cython.final
cdef class Value:
    """A tensor: a graph input, or one result of a node."""

    cdef readonly object type
    cdef readonly Graph graph
    cdef readonly Node producer
    cdef readonly Py_ssize_t index, use_count
    cdef public object name, declared
    cdef Use first_use, last_use

    @property
    def dtype(self):
        return self.type[0]

    @property
    def shape(self):
        dims = self.type[1]
        return self.type.shape if dims is None else dims

    @property
    def rank(self):
        return len(self.shape)

    @property
    def op(self):
        return None if self.producer is None else self.producer.op

    @property
    def uses(self):
        cdef list found = []
        cdef Use use = self.first_use
        while use is not None:
            found.append((use.node, use.slot))
            use = use.later
        return found

    @property
    def sole_user(self):
        cdef Use use = self.first_use
        if use is None or use.node is self.graph.sink:
            return None
        while use is not None:
            if use.node is not self.first_use.node:
                return None
            use = use.later
        return self.first_use.node

    def replace_uses(self, Value other not None):
        self.graph.check_replacement(self, other)
        while other is not self and self.first_use is not None:
            self.first_use.point_at(other)

    def __repr__(self):
        return f"<Value {self.name or ''}: {self.type}>"


@cython.trashcan(True)
@cython.final
cdef class Node:
    """An op applied to values."""

    cdef readonly object op
    cdef readonly tuple outputs
    cdef readonly Graph graph
    cdef readonly bint removed
    cdef public object origin
    cdef list slots
    cdef Node earlier, later

    @property
    def inputs(self):
        return tuple([(<Use>use).value for use in self.slots])

    @property
    def input_types(self):
        return tuple([(<Use>use).value.type for use in self.slots])

    @property
    def output(self):
        (value,) = self.outputs
        return value

    @property
    def is_ranked(self):
        for use in self.slots:
            if (<Use>use).value.type[1] is None:
                return False
        for value in self.outputs:
            if (<Value>value).type[1] is None:
                return False
        return True

    @property
    def following(self):
        return self.later

    def set_input(self, Py_ssize_t slot, Value value not None):
        cdef Use use = self.slots[slot]
        self.graph.check_replacement(use.value, value)
        use.point_at(value)

    cdef void connect(self, inputs):
        cdef Use use
        for use in self.slots:
            use.point_at(None)
        self.slots = []
        for value in inputs:
            use = Use.__new__(Use)
            use.node, use.slot = self, len(self.slots)
            use.point_at(value)
            self.slots.append(use)

    def __repr__(self):
        return f"<Node {self.op}>"


@cython.final
cdef class Graph:
    """Nodes in an order in which they can run. The outputs are the operands of a last node, `sink`."""

    cdef readonly list inputs
    cdef readonly Node sink
    cdef public object interface
    cdef Node head
    cdef Py_ssize_t count

    def __init__(self):
        self.inputs = []
        self.interface = Interface()
        self.head, self.sink = self.new_node(None, None), self.new_node(None, None)
        self.head.later, self.sink.earlier = self.sink, self.head

    @property
    def outputs(self):
        return self.sink.inputs

    @outputs.setter
    def outputs(self, values):
        values = tuple(values)
        for value in values:
            self.check_member(value)
        self.sink.connect(values)

    def add_input(self, type, name=None):
        cdef Value value = self.new_value(type, None, len(self.inputs))
        value.name = name
        self.inputs.append(value)
        return value

    cpdef Node add(self, op, inputs=(), origin=None, Node before=None):
        cdef list operands = []
        for value in inputs:
            self.check_member(value)
            operands.append((<Value>value).type)
        if before is None:
            before = self.sink
        elif before.graph is not self or before.removed:
            raise ValueError("the insertion point is not in this graph")
        try:
            types = op.infer(*operands)
        except Error as error:
            raise error if origin is None else error.within(str(origin))
        cdef Node node = self.new_node(op, origin)
        node.outputs = tuple([self.new_value(type, node, index) for index, type in enumerate(types)])
        node.connect(inputs)
        node.earlier, node.later = before.earlier, before
        before.earlier.later = node
        before.earlier = node
        self.count += 1
        return node

    cpdef Node add_copy(self, Node node, inputs, Node before=None, op=None):
        cdef Node twin = self.add(node.op if op is None else op, inputs, node.origin, before)
        cdef Value old, new
        for old, new in zip(node.outputs, twin.outputs):
            new.name, new.declared = old.name, old.declared
        return twin

    cpdef remove(self, Node node):
        if node.graph is not self or node.removed or node is self.sink:
            raise ValueError(f"{node} is not in this graph")
        if is_used(node):
            raise ValueError(f"{node} is still used")
        node.connect(())
        # The node keeps its own links, so that an iterator standing on it finds its way back.
        node.earlier.later, node.later.earlier = node.later, node.earlier
        node.removed = True
        self.count -= 1

    def remove_unused(self):
        cdef Node node = self.sink.earlier
        while node is not self.head:
            if node.outputs and not is_used(node):
                self.remove(node)
            node = node.earlier

    def inline(self, Graph body, inputs, Node before=None, change=None):
        cdef dict twins = dict(zip(body.inputs, inputs, strict=True))
        cdef Node node, twin
        for node in body:
            operands = [twins[(<Use>use).value] for use in node.slots]
            twin = self.add_copy(node, operands, before, None if change is None else change(node.op))
            twins.update(zip(node.outputs, twin.outputs))
        return tuple([twins[value] for value in body.outputs])

    def copy(self, input_types=None, change=None):
        cdef Graph twin = Graph()
        twin.interface = self.interface
        if input_types is None:
            input_types = [value.type for value in self.inputs]
        for value, type in zip(self.inputs, input_types, strict=True):
            twin.add_input(type, value.name).declared = value.declared
        twin.outputs = twin.inline(self, twin.inputs, None, change)
        return twin

    def __len__(self):
        return self.count

    def __bool__(self):
        return True

    def __iter__(self):
        cdef Node node = self.head.later
        while node is not self.sink:
            yield node
            while node.removed:
                node = node.earlier
            node = node.later

    def __reversed__(self):
        cdef Node node = self.sink.earlier
        while node is not self.head:
            yield node
            while node.removed:
                node = node.later
            node = node.earlier

    def __str__(self):
        from nncore.ir.printer import to_text

        return to_text(self)

    cdef Node new_node(self, op, origin):
        cdef Node node = Node.__new__(Node)
        node.op, node.origin, node.graph, node.slots, node.outputs = op, origin, self, [], ()
        return node

    cdef Value new_value(self, type, Node producer, Py_ssize_t index):
        cdef Value value = Value.__new__(Value)
        value.type, value.graph, value.producer, value.index = type, self, producer, index
        return value

    cdef check_member(self, Value value):
        if value is None or value.graph is not self or (value.producer is not None and value.producer.removed):
            raise ValueError(f"{value} is not in this graph")

    cdef check_replacement(self, Value old, Value new):
        self.check_member(new)
        if old.type != new.type:
            raise ValueError(f"{new.type} cannot replace {old.type}")


cdef bint is_used(Node node):
    for value in node.outputs:
        if (<Value>value).use_count:
            return True
    return False

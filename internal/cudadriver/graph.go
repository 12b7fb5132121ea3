package cudadriver

import "unsafe"

// Graph is a CUgraphExec.
type Graph uintptr

const memoryUnified = 4

// kernelNode is CUDA_KERNEL_NODE_PARAMS.
type kernelNode struct {
	function     Function
	grid, block  [3]uint32
	sharedMemory int32
	params       *unsafe.Pointer
	_            [3]uintptr
}

// setNode is CUDA_MEMSET_NODE_PARAMS.
type setNode struct {
	dst                Address
	_                  int64
	value, elementSize uint32
	width, height      int64
}

// copyNode is CUDA_MEMCPY3D.
type copyNode struct {
	src, dst             copyEnd
	width, height, depth int64
}

type copyEnd struct {
	_       [4]int64
	kind    int32
	_       uintptr
	address Address
	_       [4]int64
}

// BuildGraph returns a graph of the work that fill adds, in that order. It names each node to the driver and captures
// no stream, since a capture would fail, with the caller's call, if other code synchronized the context meanwhile.
func (d *Driver) BuildGraph(c Context, fill func(Queue) error) (g Graph, err error) {
	chain := &nodeChain{Driver: d, context: uintptr(c)}
	if code := call(d.fn.GraphCreate, uintptr(unsafe.Pointer(&chain.graph)), 0); code != 0 {
		return 0, d.check("cuGraphCreate", code)
	}
	defer call(d.fn.GraphDestroy, chain.graph)
	if err := fill(chain); err != nil {
		return 0, err
	}
	err = d.check("cuGraphInstantiate", call(d.fn.GraphInstantiateWithFlags, uintptr(unsafe.Pointer(&g)), chain.graph, 0))
	return g, err
}

// LaunchGraph queues a graph, which also follows its own earlier launches on any stream. One goroutine at a time may
// use a graph.
func (d *Driver) LaunchGraph(s Stream, g Graph) error {
	return d.check("cuGraphLaunch", call(d.fn.GraphLaunch, uintptr(g), uintptr(s)))
}

// DestroyGraph frees a graph once its launches have finished. It does not wait for that.
func (d *Driver) DestroyGraph(g Graph) error {
	return d.check("cuGraphExecDestroy", call(d.fn.GraphExecDestroy, uintptr(g)))
}

// nodeChain is a CUgraph in which each node depends on the one before.
type nodeChain struct {
	*Driver
	context, graph, last uintptr
}

// add passes the context to all three functions, though the one for kernels has no such parameter and ignores it.
func (c *nodeChain) add(name string, function uintptr, description unsafe.Pointer) error {
	previous := c.last
	return c.check(name, call(function, uintptr(unsafe.Pointer(&c.last)), c.graph,
		uintptr(unsafe.Pointer(&previous)), min(previous, 1), uintptr(description), c.context))
}

func (c *nodeChain) Copy(dst, src Address, size int64) error {
	node := copyNode{copyEnd{kind: memoryUnified, address: src}, copyEnd{kind: memoryUnified, address: dst}, size, 1, 1}
	return c.add("cuGraphAddMemcpyNode", c.fn.GraphAddMemcpyNode, unsafe.Pointer(&node))
}

func (c *nodeChain) SetBytes(dst Address, value byte, count int64) error {
	return c.set(dst, uint32(value), 1, count)
}

func (c *nodeChain) SetWords(dst Address, value uint32, count int64) error {
	return c.set(dst, value, 4, count)
}

func (c *nodeChain) set(dst Address, value, elementSize uint32, count int64) error {
	node := setNode{dst: dst, value: value, elementSize: elementSize, width: count, height: 1}
	return c.add("cuGraphAddMemsetNode", c.fn.GraphAddMemsetNode, unsafe.Pointer(&node))
}

func (c *nodeChain) Launch(f Function, grid, block [3]uint32, sharedMemory int32, params []unsafe.Pointer) error {
	node := kernelNode{function: f, grid: grid, block: block, sharedMemory: sharedMemory, params: unsafe.SliceData(params)}
	return c.add("cuGraphAddKernelNode", c.fn.GraphAddKernelNode, unsafe.Pointer(&node))
}

package device

// Fence numbers the batches of a lane from 1 in the order submitted. Fence 0 has always finished.
type Fence uint64

// LaneFence names a batch of any lane.
type LaneFence struct {
	Lane  int
	Fence Fence
}

// Batch is a list of commands, each of which sees the effects of those before it.
type Batch struct {
	Fence Fence
	// After is the batch before this one in its lane, which must finish before this one starts. A backend whose
	// queues run in order can ignore it.
	After    Fence
	Commands []Command
	// Times is empty unless the backend declares [Abilities.Timing] and the batch is to be timed. It then has a zero
	// Interval for each command, and belongs to the backend until a poll reports the batch finished. By then the backend
	// has set that of each launch that ran with a direct grid, unless the device refused, and of any other commands that
	// it can time. It may run such a batch more slowly, so as to tell its commands apart.
	Times []Interval
	// Deferrable lets the backend hand the batch to its device after Submit has returned, with no further call.
	// A backend that does so catches up in the Submit of any other batch, which then also reports the commands that
	// were refused on the way.
	Deferrable bool
	// Lane is 0 unless the backend has several. See [Abilities.Lanes].
	Lane int
	// Needs lists batches of other lanes, at most one for each, that must finish before this one starts. They have
	// all been submitted. One that has a failed command counts as finished like any other.
	Needs []LaneFence
	// Graph, unless 0, says that the commands are likely to be those of the last batch, on any lane, that had the same
	// number. The backend must check: ranges and uniforms may differ, and commands may be missing. See [Abilities.Graphs].
	Graph Graph
	// EndedGraphs lists numbers that neither this batch nor any later one has.
	EndedGraphs []Graph
}

// Graph names a sequence of commands that is submitted again and again. tarn chooses the number.
type Graph uint64

// Range is part of a buffer.
type Range struct {
	Buffer       Buffer
	Offset, Size int64
}

// Op says what a command does.
type Op uint8

const (
	// Copy copies Src to Dst. Both have the same positive size. It goes from Main or Upload to Main or Uniform, at
	// any offset and size, between Main and Spill likewise, or from Main to Download in multiples of 4. The ranges may
	// share a buffer and overlap: Dst gets what Src held before.
	Copy Op = iota + 1
	// Fill repeats the four little-endian bytes of Pattern over Dst, a Main range of any offset and positive size.
	Fill
	// Launch runs Kernel on Args.
	Launch
)

// Command is one step of a batch. Op says which fields count.
type Command struct {
	Op       Op
	Pattern  uint32
	Dst, Src Range

	Kernel Kernel
	// Grid has no zero axis, unless Indirect is set.
	Grid Grid
	// Indirect, if its Buffer is not 0, is 12 bytes of a Uniform buffer that hold the grid when the launch starts.
	Indirect Range
	// Args has a range for each parameter. Storage ranges lie in Main buffers, may share one and may overlap; an
	// empty one has Buffer 0. Uniform ranges lie in Uniform buffers and are followed by zeros up to a multiple of 16.
	Args []Range
	// Fresh has bit i set if nothing depends on what Args[i] holds when the launch starts. The backend may then
	// give the kernel any bytes there, and leave any where the kernel writes none.
	Fresh uint64
	// ReadOnly has bit i set if the kernel is known not to write Args[i], whatever its parameter allows.
	ReadOnly uint64
}

// Failure reports a command that did not do its work. It wrote nothing outside its own ranges.
type Failure struct {
	Fence Fence
	// Index is the command's place in [Batch.Commands].
	Index int
	Err   error
	// Lane is that of the batch.
	Lane int
}

package device

import "reflect"

// Abilities are the ways in which a backend lets tarn go beyond one call at a time on one queue.
type Abilities struct {
	// Backend is the backend that makes this declaration. All but Shared and Peers count only if it is the very
	// value that tarn was given. A wrapper inherits the methods of a backend that it embeds, and has not thereby
	// agreed to have its own methods bypassed or called concurrently.
	Backend Storage

	// Lanes is the number of queues that run side by side, from 1 to [MaxLanes], where 0 means 1. A backend with
	// more than one must be a [LanePoller].
	//
	// Each lane numbers its own batches from 1, and runs them in order. Batches on different lanes are ordered by
	// [Batch.Needs] alone. They may use different bytes of one buffer at once, and may read the same bytes.
	Lanes int

	// HighLanes and LowLanes count the lanes whose work the device starts sooner, and later, than that of the others.
	// The low ones are the last lanes, and the high ones come just before them. At least one lane must be neither.
	HighLanes, LowLanes int

	// ConcurrentCompile lets [Compute.Compile] be called from several goroutines at once, and beside any other
	// method except Close.
	ConcurrentCompile bool

	// ConcurrentCreate lets [Storage.Create] of a Main buffer be called likewise. tarn then goes on submitting work and
	// destroying buffers while such a call waits.
	ConcurrentCreate bool

	// Timing says that the backend fills in [Batch.Times], without waiting for the device to do so.
	Timing bool

	// QuickCalls says that Submit, the polls and Map return within about a millisecond, whatever the device is doing.
	// A caller with a deadline then makes them itself, which saves waking another goroutine.
	QuickCalls bool

	// Bursts says that small launches of one batch run side by side if their outputs are [Command.Fresh] and none
	// reads another's. tarn then keeps such launches together, however long each would take alone.
	Bursts bool

	// Graphs says that a batch runs faster if its commands repeat those of an earlier one. tarn then keeps the
	// operations of a captured graph together, and sets [Batch.Graph].
	Graphs bool

	// PageGranule, unless 0, is the power of 2 in whose multiples the device gives out memory. tarn then prefers pages of
	// whole granules, but for those of half a granule or less.
	PageGranule int64

	// CheapPages says that creating a Main buffer takes about 0.1 ms and waits for nothing. tarn then keeps less spare.
	CheapPages bool

	// Remaps says that the backend is a [Remapper]. It needs a PageGranule.
	Remaps bool

	// SpillBuffers says that it has buffers of kind [Spill].
	SpillBuffers bool

	// Shared, unless nil, reports whether other code uses the device too. While it does, tarn holds no work back, and
	// compiles nothing beside other calls. Any goroutine may call it at any time. It only restrains tarn, so it counts
	// through a wrapper too.
	Shared func() bool

	// Peers is the zero value unless other programs take their memory from the same supply. It leads to no call that a
	// wrapper has not agreed to, so it counts through one too.
	Peers Peers
}

// Peers is how a backend tells tarn of other programs that share the device's memory.
//
// An error of Create that matches [ErrUnsupported] as well as [ErrOutOfMemory] says that nothing they free would help.
type Peers struct {
	// Wanted delivers a function when one of them is short. tarn destroys its empty pages, and then calls it.
	Wanted <-chan func()
	// Freed is ready to receive when one of them has freed memory since a Create was refused. Signals may merge.
	Freed <-chan struct{}
}

// MaxLanes is the most lanes that a backend may have.
const MaxLanes = 256

// Declarer is a Storage with [Abilities].
type Declarer interface {
	// Abilities gives the same answer every time.
	Abilities() Abilities
}

// LanePoller is a Storage with several lanes.
type LanePoller interface {
	// PollLane is [Storage.Poll] for one lane: its fence, and its failures that have not been reported. Poll itself
	// stands for lane 0.
	PollLane(lane int) (Fence, []Failure, error)
}

// Remapper is a Storage that can give a buffer more memory where it is.
type Remapper interface {
	// Remap sets the size of a Main buffer of at least [Abilities.PageGranule] bytes, and keeps its contents. Unfinished
	// batches may name the buffer. The size is a multiple of 4, and is larger, or else undoes the last Remap before any
	// batch has used those bytes. After an error the buffer is as it was. One that was not created as whole granules may
	// be refused.
	Remap(b Buffer, size int64) error
}

// AbilitiesOf returns the abilities that count for a backend, with Backend set to it and Lanes at least 1.
func AbilitiesOf(backend Storage) Abilities {
	var declared Abilities
	if declarer, ok := backend.(Declarer); ok {
		declared = declarer.Abilities()
	}
	// Comparing two values of a type that has a slice in it would panic.
	if !reflect.ValueOf(backend).Comparable() || declared.Backend != backend {
		return Abilities{Backend: backend, Lanes: 1, Shared: declared.Shared, Peers: declared.Peers}
	}
	declared.Lanes = max(declared.Lanes, 1)
	return declared
}

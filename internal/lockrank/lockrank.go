// Package lockrank holds the order in which the engine's locks are taken. A build with the tag "invariants" checks
// that order, and that nothing which a launch or an allocation needs is held across a driver call or a wait for the
// GPU. Any other build has plain mutexes.
package lockrank

// Rank is a lock's place in the order. A goroutine may wait for a lock only while all that it holds have lower ranks.
type Rank uint8

// The order. The locks before DeviceTurn may be held while waiting for the GPU, and DeviceTurn during a driver call.
const (
	PlanChange Rank = iota + 1 // engine: one plan is installed at a time
	Restore                    // stream actors: one operation at a time brings its spilled buffers back
	Reclaim                    // broker: one allocation at a time empties other streams' pages as a last resort
	Relocation                 // stream actor: one of its pages is being emptied, or one of its buffers spilled or restored
	DeviceTurn                 // device actor: the backend is being called
	Roster                     // engine: streams are being added or removed
	StreamTurn                 // stream actor: its pools and capture
	Ledger                     // residency: the pages and the budget
	Timeline                   // timeline: the log, its dependencies and its lanes
	GraphTurn                  // error-graph actor: the taints
	Staging                    // staging: the free slots
	PlanRun                    // plan: the position in a plan, and who has each slot
	Allowance                  // broker: how much may be reserved
	Shortlist                  // broker: the streams that a search asks
	Waiters                    // waiting: the allocations that wait for room
	Watchers                   // core: the observers of events
)

var names = [...]string{
	"no rank", "PlanChange", "Restore", "Reclaim", "Relocation", "DeviceTurn", "Roster", "StreamTurn", "Ledger", "Timeline",
	"GraphTurn", "Staging", "PlanRun", "Allowance", "Shortlist", "Waiters", "Watchers",
}

func (r Rank) String() string { return names[r] }

// BeforeDriverCall is called before each call into the backend.
func BeforeDriverCall() { mayHoldUpTo(DeviceTurn, "calls the driver") }

// BeforeWait is called before each wait for the GPU.
func BeforeWait() { mayHoldUpTo(DeviceTurn-1, "waits for the GPU") }

// Package engine puts a service together from its actors. Start reading here.
//
// # The nouns
//
//	page        one device buffer of main memory (core.Page). It is resident, or lazy until it is first used.
//	allocation  a slice of a page (core.Allocation). A handle, tarn.Buffer, names it and has no address.
//	            While it is spilled it has no page, and its bytes are in host memory.
//	pool        cuts a stream's pages into allocations (packages dynamic, persistent and heap).
//	stream      an actor that owns its pools (streamactor, around the state machine in package streams).
//	broker      finds room for a stream that has none, by asking the streams and then the device (broker).
//	account     a tenant (core.Account): a limit on the live bytes of its streams, and the owner of their buffers.
//	ledger      counts all pages against the budget, and sees moves through (residency).
//	timeline    the log of unfinished operations, with what each needs and whose turn it is (timeline).
//	lane        one queue of the backend's. A stream's work goes to one lane at a time.
//	batch       operations that go to a lane together.
//	staging     device memory outside the budget, for transfers, uniforms and unaligned views (staging).
//	device      the actor that makes every call into the backend (deviceactor).
//	error graph the actor that holds failures and the bytes that they taint (graphactor, around package errorgraph).
//	turn        the lock that an actor holds while it handles a message (mailbox).
//
// # An allocation
//
//  1. Stream.Alloc (buffer.go in the root) calls the stream actor, which takes its own turn (streamactor/alloc.go).
//  2. The stream frees the slices that were released since it last looked, and takes the smallest hole that fits. A
//     warm allocation ends here, having touched nothing that another stream does.
//  3. Otherwise the stream parks, and the broker looks for room (broker/broker.go). It takes an empty page or a hole
//     from any stream, unless that would make this stream wait for another's work.
//  4. Failing that it makes as much room as the allowance calls for, by retiring empty pages and having sparse ones
//     compacted.
//  5. The device actor reserves the bytes in the ledger, and creates the page (deviceactor/memory.go).
//  6. Only if the budget or the driver refuses does the broker wait for every stream, and compact or spill until the
//     page fits (broker/reclaim.go).
//  7. The broker has the request placed, and the stream resumes.
//
// # A launch
//
//  1. Stream.Launch (launch.go in the root) checks the arguments and holds their allocations, with no lock.
//  2. The stream actor takes its turn, and passes the operation to the timeline (streamactor/work.go).
//  3. Under the timeline's lock its addresses are resolved, taints follow it, and it learns which operations of other
//     streams it needs (timeline/log.go and dependencies.go). The call can now return.
//  4. It is flushed with the 64th operation for each lane, after the flush delay, or when anyone waits.
//  5. When its lane has room and its stream's turn comes, the device actor takes it into a batch, gives that its
//     staging and submits it (timeline/schedule.go and deviceactor/advance.go). The launcher does this if the actor
//     is free, and otherwise the poller does.
//  6. A poll finds the batch finished. A failure in it taints its outputs and all that was made from them
//     (timeline/taint.go). Its operations leave the timeline, their waiters wake, and retired pages that they kept
//     are destroyed.
//
// Package lockrank has the order of the locks.
package engine

// Package devicetest checks backends against the contract of package device, with [Run], and makes them fail on
// purpose, with [NewFaulty].
package devicetest

import (
	"testing"

	"github.com/tarn/tarn/device"
)

// Run checks a backend against the contract. Each subtest calls open for a new backend, and closes it. The backend
// needs room for 128 MiB, or for sixteen of its largest buffers if that is less, and its largest buffer must have at
// least 4 KiB and at least 16 times its alignment. Subtests of kernels skip unless it is a [device.Compute] that
// supports WGSL, PTX or Go. Those of lanes, timing and concurrent compiling skip unless [device.AbilitiesOf] says that it has them.
func Run(t *testing.T, open func(t *testing.T) device.Storage) {
	t.Helper()
	run(t, open, true)
}

// RunWithoutBytes is [Run] for a backend whose Main buffers hold nothing and whose kernels do nothing. It makes the
// same calls, but checks no results.
func RunWithoutBytes(t *testing.T, open func(t *testing.T) device.Storage) {
	t.Helper()
	run(t, open, false)
}

func run(t *testing.T, open func(t *testing.T) device.Storage, hasBytes bool) {
	t.Helper()
	for _, c := range checks {
		t.Run(c.name, func(t *testing.T) { c.run(newRig(t, open(t), hasBytes)) })
	}
}

type check struct {
	name string
	body func(*rig)
}

// run ends every check by comparing all the Main buffers with the model, so a stray write shows wherever it lands.
func (c check) run(r *rig) {
	defer r.close()
	c.body(r)
	if !r.closed {
		r.verify()
	}
}

var checks = []check{
	{"InfoIsConsistentAndConstant", infoIsConsistentAndConstant},
	{"AbilitiesAreConsistentAndConstant", abilitiesAreConsistentAndConstant},
	{"BuffersOfEveryKindAreDistinct", buffersOfEveryKindAreDistinct},
	{"ABufferPastTheLimitIsRefused", aBufferPastTheLimitIsRefused},
	{"EmptyBatchesFinish", emptyBatchesFinish},
	{"OddUploadsSpareTheirNeighbours", oddUploadsSpareTheirNeighbours},
	{"OddCopiesSpareTheirNeighbours", oddCopiesSpareTheirNeighbours},
	{"OddFillsSpareTheirNeighbours", oddFillsSpareTheirNeighbours},
	{"OverlappingCopiesReadBeforeTheyWrite", overlappingCopiesReadBeforeTheyWrite},
	{"LargeTransfersArriveWhole", largeTransfersArriveWhole},
	{"CommandsSeeThoseBeforeThem", commandsSeeThoseBeforeThem},
	{"BatchesSeeThoseBeforeThem", batchesSeeThoseBeforeThem},
	{"StagingCanBeReused", stagingCanBeReused},
	{"MappedBytesOutliveOtherWork", mappedBytesOutliveOtherWork},
	{"CallsMayComeFromAnyThread", callsMayComeFromAnyThread},
	{"ProgressSignalsEveryBatch", progressSignalsEveryBatch},
	{"RandomCommandsMatchByteSlices", randomCommandsMatchByteSlices},
	{"RemappingKeepsContentsUnderUnfinishedWork", remappingKeepsContentsUnderUnfinishedWork},
	{"SpillBuffersGoBothWays", spillBuffersGoBothWays},
	{"CloseWaitsForSubmittedWork", closeWaitsForSubmittedWork},

	{"CompileListsParametersInOrder", compileListsParametersInOrder},
	{"EachEntryPointTakesWhatItUses", eachEntryPointTakesWhatItUses},
	{"BrokenSourceIsRefused", brokenSourceIsRefused},
	{"OneBufferIsReadAndWrittenInALaunch", oneBufferIsReadAndWrittenInALaunch},
	{"BindingsHaveTheirOwnLength", bindingsHaveTheirOwnLength},
	{"BindingsMayBeEmpty", bindingsMayBeEmpty},
	{"UniformsAreReadWhenTheLaunchRuns", uniformsAreReadWhenTheLaunchRuns},
	{"GridsReachEveryAxis", gridsReachEveryAxis},
	{"IndirectGridsAreReadWhenTheLaunchRuns", indirectGridsAreReadWhenTheLaunchRuns},
	{"AFailingLaunchSparesItsBatch", aFailingLaunchSparesItsBatch},
	{"DeferrableBatchesKeepTheirOrder", deferrableBatchesKeepTheirOrder},
	{"FreshOutputsReachThoseWhoReadThem", freshOutputsReachThoseWhoReadThem},
	{"GraphsRunTheCommandsThatTheyAreGiven", graphsRunTheCommandsThatTheyAreGiven},
	{"BuffersAndKernelsCanBeReplaced", buffersAndKernelsCanBeReplaced},
	{"CompileRunsBesideOtherCalls", compileRunsBesideOtherCalls},

	{"EachLaneNumbersAndOrdersItsBatches", withLanes(eachLaneNumbersAndOrdersItsBatches)},
	{"NeedsOrderAChain", withLanes(needsOrderAChain)},
	{"NeedsOrderADiamond", withLanes(needsOrderADiamond)},
	{"NeedsHoldAcrossFailures", withLanes(needsHoldAcrossFailures)},
	{"FailuresComeFromTheirOwnLane", withLanes(failuresComeFromTheirOwnLane)},
	{"LanesWriteNeighbouringBytes", withLanes(lanesWriteNeighbouringBytes)},
	{"RandomCommandsOnRandomLanesMatchByteSlices", withLanes(randomCommandsOnRandomLanesMatchByteSlices)},
	{"ProgressSignalsEveryLane", withLanes(progressSignalsEveryLane)},
	{"CloseWaitsForEveryLane", withLanes(closeWaitsForEveryLane)},

	{"TimedCommandsRunInOrder", withTiming(timedCommandsRunInOrder)},
	{"TimedIndirectGridsAreReadWhenTheLaunchRuns", withTiming(indirectGridsAreReadWhenTheLaunchRuns)},
	{"TimedFreshOutputsReachThoseWhoReadThem", withTiming(freshOutputsReachThoseWhoReadThem)},
	{"TimedRandomCommandsMatchByteSlices", withTiming(randomCommandsMatchByteSlices)},
}

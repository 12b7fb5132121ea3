package tarn

import "github.com/tarn/tarn/internal/core"

// Reports marshal to JSON, and print as text. docs/tools.md lists every field.
type (
	// Usage counts live Buffers and their Live bytes, the Padding that aligns them, the part that is Pinned, and the
	// Reserved bytes of all pages. Its method Free returns what is reserved and not taken.
	Usage = core.Usage
	// Report describes a service: its Device, Budget and Usage, its Staging and Uniform memory, its Totals, the
	// number of live Failures and of Unfinished commands, its Plan, and its Streams.
	Report = core.Report
	// SideReport gives the Reserved, Peak and Limit bytes of staging or uniform memory.
	SideReport = core.SideReport
	// Totals count from the service's start: PeakReserved, PagesCreated, BytesCreated, Moves, BytesMoved, Launches,
	// Submits, Failed and Skipped operations, and the time spent on CreateNanos and MoveNanos.
	Totals = core.Totals
	// PlanReport gives a plan's Reserved bytes, its Hits, and the allocations that fell back to the dynamic pools
	// because they were Mismatched or their slot was Occupied.
	PlanReport = core.PlanReport
	// StreamReport gives a stream's Name, whether it is Closed, its Queued messages, its Usage and its Pools.
	StreamReport = core.StreamReport
	// PoolReport gives a pool's Kind, PageSize, MaxAlloc, Cap, Usage, PeakPages, LargestAlloc and Pages.
	PoolReport = core.PoolReport
	// PageReport gives a page's ID, Size and Blocks, and whether it is Lazy or Pinned. It prints as a diagram.
	PageReport = core.PageReport
	// Block is a slice of a page: its Size, and whether it is Free.
	Block = core.Block
)

// Usage counts the service's main memory. It is far cheaper than Report.
func (s *Service) Usage() (Usage, error) {
	report, err := s.engine.Report(core.Summary)
	return report.Usage, err
}

// Report describes the service down to each slice.
func (s *Service) Report() (Report, error) { return s.engine.Report(core.Full) }

// ResetPeak starts Totals.PeakReserved again from what is reserved now.
func (s *Service) ResetPeak() { s.engine.ResetPeak() }

// Usage counts the buffers that the stream allocated, and its pages.
func (s *Stream) Usage() (Usage, error) {
	report, err := s.actor.Report(core.Summary)
	return report.Usage, err
}

// Report describes the stream down to each slice.
func (s *Stream) Report() (StreamReport, error) { return s.actor.Report(core.Full) }

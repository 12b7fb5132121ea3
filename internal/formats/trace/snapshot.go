package trace

import (
	"errors"
	"fmt"
	"maps"
	"runtime"
	"slices"
	"strconv"
	"strings"

	"github.com/tarn/tarn/internal/formats/pickle"
	"github.com/tarn/tarn/internal/formats/stack"
	"github.com/tarn/tarn/internal/formats/table"
)

// snapshot is what torch.cuda.memory._dump_snapshot writes: for each device the latest events, and
// the segments as they stand after the last of them.
type snapshot struct {
	root     pickle.Value
	segments pickle.List
	traces   pickle.List
	final    []block // the segments of the chosen device
	stacks   stackReader
	// visits is how many more blocks may be looked at. Shared references let a small pickle
	// describe billions.
	visits int
}

// block is memory that a snapshot's event or segment mentions.
type block struct {
	address, size, stream int64
	stack                 *stack.Stack
}

type action uint8

const (
	allocated action = iota
	freed
	reserved // by size bytes, which is negative for a release
	stepped
)

type entry struct {
	block
	action action
	number int // among the device's events, from 1
}

func readSnapshot(source table.Source, device int) (*Trace, error) {
	var h history
	final, err := readHistory(source, device, &h)
	if err != nil {
		return nil, err
	}
	// The pickle is garbage now. Left to its own pace, the collector would build the trace on top of it.
	if len(h.entries) > 1_000_000 {
		runtime.GC()
	}
	t, err := h.trace()
	if errors.Is(err, table.ErrDuplicateID) || errors.Is(err, table.ErrFreeOfNothing) {
		return nil, advise(err, "if skip_actions left out allocations or frees, record without it")
	} else if err != nil {
		return nil, err
	}
	// A real snapshot has no segments only if nothing is live at its end.
	stripped := final == nil || len(final) == 0 && t.endsWithLiveAllocs()
	if action := h.missingSegmentEvents(final, stripped); action != "" {
		t.leaveOutPeer(action)
	}
	return t, nil
}

// readHistory also returns the device's final segments, which are nil if the file has no list of them.
func readHistory(source table.Source, device int, h *history) (final []block, err error) {
	root, values, err := pickle.Decode(source.Reader)
	if errors.Is(err, table.ErrLimit) {
		return nil, advise(err, "record the snapshot with a lower max_entries")
	} else if err != nil {
		return nil, err
	}
	s := snapshot{root: root, segments: root.Get("segments").List(), traces: root.Get("device_traces").List(), visits: values}
	// torch.cuda.memory_snapshot returns the segments alone.
	if !root.List().At(0).Get("total_size").IsNone() {
		s.segments = root.List()
	} else if root.Get("segments").IsNone() && root.Get("device_traces").IsNone() {
		return nil, table.Errorf(0, table.ErrUnsupported, "the pickle is no PyTorch memory snapshot: it has neither segments nor device_traces")
	}
	if !root.Get("segments").IsNone() {
		s.final = []block{}
	}
	device, err = s.chooseDevice(device, h)
	if err != nil {
		return nil, err
	}
	if err := s.readEvents(device, h); err != nil {
		return nil, err
	}
	err = s.readSegments(device, h)
	return s.final, err
}

// advise adds to an error what the user can do about it.
func advise(err error, advice string) error {
	if fault, ok := errors.AsType[*table.Error](err); ok {
		fault.Detail += "; " + advice
	}
	return err
}

func (s *snapshot) events(device int) pickle.List { return s.traces.At(device).List() }

func deviceOf(v pickle.Value) int {
	device, _ := v.Get("device").Int()
	return int(device)
}

func (s *snapshot) chooseDevice(wanted int, h *history) (int, error) {
	segments := map[int]int{} // has a key for every device in use
	for device := range s.traces.Len() {
		if s.events(device).Len() > 0 {
			segments[device] = 0
		}
	}
	for _, segment := range s.segments.All() {
		if device := deviceOf(segment); device >= 0 {
			segments[device]++
		}
	}
	devices := slices.Sorted(maps.Keys(segments))
	if len(devices) == 0 {
		return 0, table.Errorf(0, table.ErrNoDevice, "the snapshot shows no memory on any device")
	}
	if wanted < 0 {
		wanted = slices.MaxFunc(devices, func(a, b int) int {
			if more := s.events(a).Len() - s.events(b).Len(); more != 0 {
				return more
			}
			return segments[a] - segments[b]
		})
	}
	if _, ok := segments[wanted]; !ok {
		return 0, table.Errorf(0, table.ErrNoDevice, "the snapshot has nothing on device %d, only on %s", wanted, listDevices(devices))
	}
	if len(devices) > 1 {
		h.notes = append(h.notes, fmt.Sprintf("The snapshot covers devices %s; this is device %d.", listDevices(devices), wanted))
	}
	return wanted, nil
}

func listDevices(devices []int) string {
	const most = 16
	var names []string
	for _, device := range devices[:min(len(devices), most)] {
		names = append(names, strconv.Itoa(device))
	}
	if len(devices) > most {
		names = append(names, "...")
	}
	return strings.Join(names, ", ")
}

// freeAction picks the one action that counts as a free. PyTorch's own counters drop at
// free_completed, but a recording can leave that action out, and old versions wrote only "free".
func freeAction(events pickle.List) string {
	found := "free"
	for _, event := range events.All() {
		switch name := event.Get("action").Text(); name {
		case "free_completed":
			return name
		case "free_requested":
			found = name
		}
	}
	return found
}

func (s *snapshot) readEvents(device int, h *history) error {
	events := s.events(device)
	if events.Len() > table.MaxRows {
		return table.Errorf(0, table.ErrLimit, "more than %d events", table.MaxRows)
	}
	if events.Len() == 0 {
		h.notes = append(h.notes, "The snapshot has no history: call torch.cuda.memory._record_memory_history before the work.")
	}
	free, steps, failures := freeAction(events), s.stepTimes(device), 0
	h.entries = make([]entry, 0, events.Len())
	for i, event := range events.All() {
		e, sign := entry{number: i + 1}, int64(1)
		switch event.Get("action").Text() {
		case "alloc":
			e.action = allocated
		case free:
			e.action = freed
		case "segment_alloc", "segment_map":
			e.action = reserved
		case "segment_free", "segment_unmap":
			e.action, sign = reserved, -1
		case "oom":
			failures++
			continue
		case "":
			return table.Errorf(0, table.ErrMissingValue, "event %d has no action", e.number)
		default:
			continue
		}
		var fault *table.Error
		e.address, fault = field(event, "addr")
		if fault == nil {
			e.size, fault = size(event, "size")
		}
		if fault != nil {
			fault.Detail = fmt.Sprintf("event %d: %s", e.number, fault.Detail)
			return fault
		}
		if now, ok := event.Get("time_us").Int(); ok && len(steps) > 0 && steps[0] < now {
			passed, _ := slices.BinarySearch(steps, now)
			steps = steps[passed:]
			if len(h.entries) > 0 {
				h.entries = append(h.entries, entry{action: stepped})
			}
		}
		e.size *= sign
		e.stream, _ = event.Get("stream").Int()
		if e.action == allocated {
			e.stack = s.stacks.of(event.Get("frames").List())
		}
		h.entries = append(h.entries, e)
	}
	if failures > 0 {
		h.notes = append(h.notes, fmt.Sprintf("PyTorch ran out of memory; failed requests, which are left out: %d.", failures))
	}
	return nil
}

// stepTimes returns, in order, when each optimizer step ended and so the next training step began.
func (s *snapshot) stepTimes(device int) []int64 {
	var times []int64
	for _, note := range s.root.Get("external_annotations").List().All() {
		at, ok := note.Get("time_us").Int()
		if ok && deviceOf(note) == device && note.Get("stage").Text() == "END" &&
			strings.HasPrefix(note.Get("name").Text(), "Optimizer.step") {
			times = append(times, at)
		}
	}
	slices.Sort(times)
	return times
}

func (s *snapshot) readSegments(device int, h *history) error {
	for i, segment := range s.segments.All() {
		if deviceOf(segment) != device {
			continue
		}
		if fault := s.readSegment(segment, h); fault != nil {
			fault.Detail = fmt.Sprintf("segment %d: %s", i+1, fault.Detail)
			return fault
		}
	}
	return nil
}

func (s *snapshot) readSegment(segment pickle.Value, h *history) *table.Error {
	total, fault := size(segment, "total_size")
	if fault != nil {
		return fault
	}
	h.finalReserved += total
	if h.finalReserved > MaxLive {
		return table.Errorf(0, table.ErrLimit, "more than 1 PiB is reserved")
	}
	blocks := segment.Get("blocks").List()
	s.visits -= blocks.Len()
	if s.visits < 0 || len(s.final)+len(h.finalLive)+blocks.Len() > pickle.MaxContainers {
		return table.Errorf(0, table.ErrLimit, "shared references repeat more blocks than the pickle could hold")
	}
	stream, _ := segment.Get("stream").Int()
	next, _ := segment.Get("address").Int()
	s.final = append(s.final, block{address: next, size: total})
	for _, item := range blocks.All() {
		b := block{address: next, stream: stream}
		b.size, fault = size(item, "size")
		if fault != nil {
			return fault
		}
		// Older versions give a block neither an address nor a requested size.
		if address, ok := item.Get("address").Int(); ok {
			b.address = address
		}
		next = b.address + b.size
		if !strings.HasPrefix(item.Get("state").Text(), "active") {
			continue
		}
		if !item.Get("requested_size").IsNone() {
			b.size, fault = size(item, "requested_size")
			if fault != nil {
				return fault
			}
		}
		b.stack = s.stacks.of(item.Get("frames").List())
		h.finalLive = append(h.finalLive, b)
	}
	return nil
}

func field(v pickle.Value, key string) (int64, *table.Error) {
	n, ok := v.Get(key).Int()
	if !ok {
		return 0, table.Errorf(0, table.ErrNotNumber, "%s is missing or no 64-bit integer", key)
	}
	return n, nil
}

func size(v pickle.Value, key string) (int64, *table.Error) {
	n, fault := field(v, key)
	switch {
	case n < 0:
		return 0, table.Errorf(0, table.ErrNegative, "%s is %d", key, n)
	case n > MaxLive:
		return 0, table.Errorf(0, table.ErrLimit, "%s is more than 1 PiB", key)
	}
	return n, fault
}

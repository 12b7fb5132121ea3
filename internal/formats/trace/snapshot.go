package trace

import (
	"fmt"
	"io"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/tarn/tarn/internal/formats/stack"
	"github.com/tarn/tarn/internal/formats/table"
)

// snapshot is what torch.cuda.memory._dump_snapshot writes: for each device the latest events, and
// the segments as they stand after the last of them.
type snapshot struct {
	root     value
	segments []any
	traces   []any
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

func readSnapshot(r io.Reader, device int) (*Trace, error) {
	root, values, err := unpickle(r)
	if err != nil {
		return nil, err
	}
	s := snapshot{root: root, segments: root.get("segments").list(), traces: root.get("device_traces").list(), visits: values}
	if s.segments == nil && s.traces == nil {
		return nil, table.Errorf(0, table.ErrUnsupported, "the pickle is no PyTorch memory snapshot: it has neither segments nor device_traces")
	}
	var h history
	device, err = s.chooseDevice(device, &h)
	if err != nil {
		return nil, err
	}
	if err := s.readEvents(device, &h); err != nil {
		return nil, err
	}
	if err := s.readSegments(device, &h); err != nil {
		return nil, err
	}
	return h.trace()
}

func (s *snapshot) events(device int) []any {
	if device >= len(s.traces) {
		return nil
	}
	return value{s.traces[device]}.list()
}

func deviceOf(v value) int {
	device, _ := v.get("device").integer()
	return int(device)
}

func (s *snapshot) chooseDevice(wanted int, h *history) (int, error) {
	segments := map[int]int{} // has a key for every device in use
	for device := range s.traces {
		if len(s.events(device)) > 0 {
			segments[device] = 0
		}
	}
	for _, segment := range s.segments {
		if device := deviceOf(value{segment}); device >= 0 {
			segments[device]++
		}
	}
	devices := slices.Sorted(maps.Keys(segments))
	if len(devices) == 0 {
		return 0, table.Errorf(0, table.ErrNoDevice, "the snapshot shows no memory on any device")
	}
	if wanted < 0 {
		wanted = slices.MaxFunc(devices, func(a, b int) int {
			if more := len(s.events(a)) - len(s.events(b)); more != 0 {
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
func freeAction(events []any) string {
	found := "free"
	for _, event := range events {
		switch name := (value{event}).get("action").text(); name {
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
	if len(events) > table.MaxRows {
		return table.Errorf(0, table.ErrLimit, "more than %d events", table.MaxRows)
	}
	if len(events) == 0 {
		h.notes = append(h.notes, "The snapshot has no history: call torch.cuda.memory._record_memory_history before the work.")
	}
	free, steps, failures := freeAction(events), s.stepTimes(device), 0
	h.entries = make([]entry, 0, len(events))
	for i, object := range events {
		event, e, sign := value{object}, entry{number: i + 1}, int64(1)
		switch event.get("action").text() {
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
		if now, ok := event.get("time_us").integer(); ok && len(steps) > 0 && steps[0] < now {
			passed, _ := slices.BinarySearch(steps, now)
			steps = steps[passed:]
			if len(h.entries) > 0 {
				h.entries = append(h.entries, entry{action: stepped})
			}
		}
		e.size *= sign
		e.stream, _ = event.get("stream").integer()
		if e.action == allocated {
			e.stack = s.stacks.of(event.get("frames").list())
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
	for _, object := range s.root.get("external_annotations").list() {
		note := value{object}
		at, ok := note.get("time_us").integer()
		if ok && deviceOf(note) == device && note.get("stage").text() == "END" &&
			strings.HasPrefix(note.get("name").text(), "Optimizer.step") {
			times = append(times, at)
		}
	}
	slices.Sort(times)
	return times
}

func (s *snapshot) readSegments(device int, h *history) error {
	for i, object := range s.segments {
		if deviceOf(value{object}) != device {
			continue
		}
		if fault := s.readSegment(value{object}, h); fault != nil {
			fault.Detail = fmt.Sprintf("segment %d: %s", i+1, fault.Detail)
			return fault
		}
	}
	return nil
}

func (s *snapshot) readSegment(segment value, h *history) *table.Error {
	total, fault := size(segment, "total_size")
	if fault != nil {
		return fault
	}
	h.finalReserved += total
	if h.finalReserved > MaxLive {
		return table.Errorf(0, table.ErrLimit, "more than 1 PiB is reserved")
	}
	blocks := segment.get("blocks").list()
	s.visits -= len(blocks)
	if s.visits < 0 || len(h.finalLive)+len(blocks) > MaxPickleContainers {
		return table.Errorf(0, table.ErrLimit, "shared references repeat more blocks than the pickle could hold")
	}
	stream, _ := segment.get("stream").integer()
	next, _ := segment.get("address").integer()
	for _, object := range blocks {
		item, b := value{object}, block{address: next, stream: stream}
		b.size, fault = size(item, "size")
		if fault != nil {
			return fault
		}
		// Older versions give a block neither an address nor a requested size.
		if address, ok := item.get("address").integer(); ok {
			b.address = address
		}
		next = b.address + b.size
		if !strings.HasPrefix(item.get("state").text(), "active") {
			continue
		}
		if item.get("requested_size").object != nil {
			b.size, fault = size(item, "requested_size")
			if fault != nil {
				return fault
			}
		}
		b.stack = s.stacks.of(item.get("frames").list())
		h.finalLive = append(h.finalLive, b)
	}
	return nil
}

func field(v value, key string) (int64, *table.Error) {
	n, ok := v.get(key).integer()
	if !ok {
		return 0, table.Errorf(0, table.ErrNotNumber, "%s is missing or no 64-bit integer", key)
	}
	return n, nil
}

func size(v value, key string) (int64, *table.Error) {
	n, fault := field(v, key)
	switch {
	case n < 0:
		return 0, table.Errorf(0, table.ErrNegative, "%s is %d", key, n)
	case n > MaxLive:
		return 0, table.Errorf(0, table.ErrLimit, "%s is more than 1 PiB", key)
	}
	return n, fault
}

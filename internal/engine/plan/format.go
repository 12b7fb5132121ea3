package plan

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"errors"
	"hash/crc32"
	"io"

	"github.com/tarn/tarn/internal/core"
	"github.com/tarn/tarn/internal/engine/planner"
	"github.com/tarn/tarn/internal/formats/text"
)

const (
	formatName = "tarn-plan"
	version    = 1
	// maxFile holds a plan of planner.MaxItems allocations.
	maxFile   = 512 << 20
	slotWidth = 5
	// maxNumbers allows each allocation a page of its own, and some for the other keys.
	maxNumbers = (slotWidth+1)*planner.MaxItems + 1000
)

// file is the stored form. docs/formats.md describes it.
type file struct {
	header
	Alignment  int64   `json:"alignment"`
	MaxBuffer  int64   `json:"max_buffer"`
	LowerBound int64   `json:"lower_bound"`
	Pages      []int64 `json:"pages"`
	// Slots has, for each allocation, its size, page, offset, start and end.
	Slots    []int64 `json:"slots"`
	Checksum uint32  `json:"checksum"`
}

type header struct {
	Format  string `json:"format"`
	Version int64  `json:"version"`
}

// sum covers the numbers and not their spelling, so that a plan survives being pretty-printed.
func (f *file) sum() (sum uint32) {
	var word [8]byte
	for _, part := range [][]int64{{f.Version, f.Alignment, f.MaxBuffer, f.LowerBound, int64(len(f.Pages))}, f.Pages, f.Slots} {
		for _, n := range part {
			binary.LittleEndian.PutUint64(word[:], uint64(n))
			sum = crc32.Update(sum, crc32.IEEETable, word[:])
		}
	}
	return sum
}

// WriteTo stores the plan.
func (p *Plan) WriteTo(w io.Writer) (int64, error) {
	f := file{header: header{formatName, version}, Alignment: p.Align, MaxBuffer: p.MaxPage, LowerBound: p.LowerBound,
		Pages: append([]int64{}, p.Buffers...), Slots: make([]int64, 0, slotWidth*len(p.Items))}
	for i, item := range p.Items {
		f.Slots = append(f.Slots, item.Size, int64(p.Places[i].Buffer), p.Places[i].Offset, item.Lower, item.Upper)
	}
	f.Checksum = f.sum()
	data, err := json.Marshal(f)
	if err != nil {
		return 0, err
	}
	n, err := w.Write(append(data, '\n'))
	return int64(n), err
}

// Read loads a plan, and trusts nothing in it.
func Read(r io.Reader) (*Plan, error) {
	data, err := text.ReadAll(r, maxFile)
	if errors.Is(err, text.ErrTooLong) {
		return nil, core.Errorf(core.ErrPlan, "the file is longer than %d bytes", maxFile)
	}
	if err != nil {
		return nil, core.Errorf(core.ErrPlan, "cannot read it: %w", err)
	}
	// The numbers are counted first, since each takes up to four times as much memory as text.
	numbers := bytes.Count(data, []byte(","))
	if numbers > maxNumbers {
		return nil, core.Errorf(core.ErrPlan, "it has more numbers than a plan of %d allocations, which is the limit", planner.MaxItems)
	}
	var f file
	switch err := json.Unmarshal(data, &f.header); {
	case err != nil:
		return nil, core.Errorf(core.ErrPlan, "it is cut off, damaged or not a plan: %w", text.ExplainJSON(data, err))
	case f.Format != formatName:
		return nil, core.Errorf(core.ErrPlan, "it is not a plan: its format is not %q", formatName)
	case f.Version != version:
		return nil, core.Errorf(core.ErrPlan, "it has version %d, and this release reads version %d", f.Version, version)
	}
	f.Slots = make([]int64, 0, numbers)
	switch err := json.Unmarshal(data, &f); {
	case err != nil:
		return nil, core.Errorf(core.ErrPlan, "it is damaged: %w", text.ExplainJSON(data, err))
	case f.Checksum != f.sum():
		return nil, core.Errorf(core.ErrPlan, "it is damaged: the checksum does not match")
	}
	return f.plan()
}

func (f *file) plan() (*Plan, error) {
	if len(f.Slots)%slotWidth != 0 || f.Alignment <= 0 || f.MaxBuffer <= 0 {
		return nil, core.Errorf(core.ErrPlan, "it is damaged: a limit or part of a slot is missing")
	}
	p := &Plan{Align: f.Alignment, MaxPage: f.MaxBuffer}
	p.Buffers, p.LowerBound = f.Pages, f.LowerBound
	for _, size := range f.Pages {
		p.Total += size
	}
	p.Items, p.Places = make([]planner.Item, 0, len(f.Slots)/slotWidth), make([]planner.Place, 0, len(f.Slots)/slotWidth)
	for s := f.Slots; len(s) > 0; s = s[slotWidth:] {
		if s[0] <= 0 {
			return nil, core.Errorf(core.ErrPlan, "it is damaged: slot %d has size %d", len(p.Items), s[0])
		}
		p.Items = append(p.Items, planner.Item{Size: s[0], Lower: s[3], Upper: s[4]})
		p.Places = append(p.Places, planner.Place{Buffer: int(s[1]), Offset: s[2]})
	}
	if err := planner.Verify(p.Items, p.Packing, planner.Options{Alignment: p.Align, MaxBuffer: p.MaxPage}); err != nil {
		return nil, core.Errorf(core.ErrPlan, "%w", err)
	}
	return p, nil
}

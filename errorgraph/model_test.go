package errorgraph_test

import (
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/tarn/tarn/errorgraph"
)

const modelBuffers, modelSize = 3, 12

// model has the number of the failure on each byte, or 0.
type model [modelBuffers][modelSize]uint64

func (m *model) bytes(s span) []uint64 { return m[s.Buffer][s.Start:s.End] }

func (m *model) set(outputs spans, id uint64) {
	for _, s := range outputs {
		for i := range m.bytes(s) {
			m.bytes(s)[i] = id
		}
	}
}

func (m *model) apply(op errorgraph.Op) (run bool) {
	if op.Flow == errorgraph.Bytewise {
		copy(m.bytes(op.Writes[0]), m.bytes(op.Reads[0]))
		return true
	}
	for _, s := range op.Reads {
		if i := slices.IndexFunc(m.bytes(s), func(id uint64) bool { return id != 0 }); i >= 0 {
			m.set(op.Writes, m.bytes(s)[i])
			return false
		}
	}
	m.set(op.Writes, 0)
	return true
}

func (m *model) carriers() map[uint64]int {
	carriers := map[uint64]int{}
	for _, buffer := range m {
		for _, id := range slices.Compact(slices.Sorted(slices.Values(buffer[:]))) {
			carriers[id]++
		}
	}
	delete(carriers, 0)
	return carriers
}

func (m *model) check(t *rapid.T, g *errorgraph.Graph) {
	carriers := m.carriers()
	if g.Len() != len(carriers) {
		t.Fatalf("the graph has %d failures, want %v", g.Len(), carriers)
	}
	for buffer := range uint64(modelBuffers) {
		if want := m[buffer] != [modelSize]uint64{}; g.Tainted(buffer) != want {
			t.Fatalf("Tainted(%d) is not %t", buffer, want)
		}
		for start, id := range m[buffer] {
			end := start
			for end < modelSize && m[buffer][end] == id {
				end++
			}
			got := g.Check(at(buffer, int64(start), int64(end)))
			if id == 0 && len(got) == 0 {
				continue
			}
			if len(got) != 1 || got[0].ID != id || got[0].Start != int64(start) || got[0].End != int64(end) || got[0].Carriers != carriers[id] {
				t.Fatalf("bytes %d to %d of buffer %d have %+v, want %v", start, end, buffer, got, m[buffer])
			}
		}
	}
}

var anySpan = rapid.Custom(func(t *rapid.T) span {
	start := rapid.Int64Range(0, modelSize).Draw(t, "start")
	return at(rapid.Uint64Range(0, modelBuffers-1).Draw(t, "buffer"), start, rapid.Int64Range(start, modelSize).Draw(t, "end"))
})

var anyOp = rapid.Custom(func(t *rapid.T) errorgraph.Op {
	if rapid.Bool().Draw(t, "copy") {
		dst, src := anySpan.Draw(t, "dst"), anySpan.Draw(t, "src")
		size := min(dst.End-dst.Start, src.End-src.Start)
		dst.End, src.End = dst.Start+size, src.Start+size
		return copying(dst, src)
	}
	some := rapid.SliceOfN(anySpan, 0, 3)
	return launch("k", some.Draw(t, "inputs"), some.Draw(t, "outputs")...)
})

func TestTheGraphAgreesWithAFailureForEachByte(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var m model
		var lastID uint64
		g := new(errorgraph.Graph)
		t.Repeat(map[string]func(*rapid.T){
			"": func(t *rapid.T) { m.check(t, g) },
			"fail": func(t *rapid.T) {
				op := anyOp.Draw(t, "op")
				lastID++
				g.Fail(op, errFirst)
				m.set(op.Writes, lastID)
			},
			"apply": func(t *rapid.T) {
				if op := anyOp.Draw(t, "op"); g.Apply(op) != m.apply(op) {
					t.Fatal("the graph and the model differ on whether it runs")
				}
			},
			"forget": func(t *rapid.T) {
				buffer := anySpan.Draw(t, "buffer").Buffer
				g.Forget(buffer)
				clear(m[buffer][:])
			},
		})
	})
}

func TestALateFailureTaintsWhatAnEarlyOneWould(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		failed, later := anyOp.Draw(t, "failed"), rapid.SliceOfN(anyOp, 0, 8).Draw(t, "later")
		gone := rapid.Uint64Range(0, modelBuffers).Draw(t, "gone")
		var m model
		m.set(failed.Writes, 1)
		g := new(errorgraph.Graph)
		g.FailLate(failed, errFirst, func(late *errorgraph.Graph) {
			for _, op := range later {
				late.Apply(op)
				m.apply(op)
			}
		}, func(buffer uint64) bool { return buffer != gone })
		if gone < modelBuffers {
			clear(m[gone][:])
		}
		m.check(t, g)
	})
}

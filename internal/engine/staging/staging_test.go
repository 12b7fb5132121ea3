package staging_test

import (
	"errors"
	"testing"

	"github.com/tarn/tarn/device"
	"github.com/tarn/tarn/internal/core"
	"github.com/tarn/tarn/internal/engine/staging"
)

var errMap = errors.New("cannot map")

// driver keeps the sizes of its buffers, and fails as many calls as it is told to.
type driver struct {
	live                  map[device.Buffer]int64
	created               device.Buffer
	refusals, mapFailures int
}

func (d *driver) Create(_ device.Kind, size int64) (device.Buffer, error) {
	if d.refusals > 0 {
		d.refusals--
		return 0, device.ErrOutOfMemory
	}
	d.created++
	d.live[d.created] = size
	return d.created, nil
}

func (d *driver) Destroy(b device.Buffer) { delete(d.live, b) }

func (d *driver) Map(device.Buffer) ([]byte, error) {
	if d.mapFailures > 0 {
		d.mapFailures--
		return nil, errMap
	}
	return []byte{0}, nil
}

func newMemory() (*staging.Memory, *driver) {
	d := &driver{live: map[device.Buffer]int64{}}
	return staging.New(d, &device.Limits{MaxBuffer: 1 << 30}, 2), d
}

func bind(t *testing.T, m *staging.Memory, lane int, need staging.Need) *staging.Binding {
	t.Helper()
	b, err := m.Bind(lane, need)
	if err != nil || !b.Has().Covers(need) {
		t.Fatalf("binding %+v gave %+v and %v", need, b.Has(), err)
	}
	return &b
}

var someOfEach = staging.Need{Inline: 100, Uniform: 100, Scratch: 100, Download: 100}

func TestWhatIsPreparedIsBoundWithoutCreatingAnything(t *testing.T) {
	for _, need := range []staging.Need{
		someOfEach, {Inline: 4096}, {Inline: 4097}, {Download: 4097}, {Scratch: staging.InlineSize}, {Scratch: staging.InlineSize + 1},
	} {
		m, d := newMemory()
		if err := m.Prepare(0, someOfEach); err != nil {
			t.Fatal(err)
		}
		var prepared staging.Prepared
		prepared.Add(someOfEach)
		before := d.created
		bind(t, m, 0, need)
		if prepared.Covers(need) != (d.created == before) {
			t.Errorf("Covers is %t for %+v, which created %d buffers", prepared.Covers(need), need, d.created-before)
		}
	}
}

func TestAFullPoolStillServesALaneThatHasNoSlot(t *testing.T) {
	m, _ := newMemory()
	need := staging.Need{Inline: 8, Download: staging.ChunkSize}
	var bound []*staging.Binding
	for range 8 {
		bound = append(bound, bind(t, m, 0, need))
	}
	if b, err := m.Bind(0, need); !errors.Is(err, staging.ErrFull) || b != (staging.Binding{}) {
		t.Fatalf("a full pool gave %+v and %v", b, err)
	}
	bind(t, m, 1, need)
	if _, err := m.Bind(1, need); !errors.Is(err, staging.ErrFull) {
		t.Errorf("a lane's second slot past the limit gave %v", err)
	}
	bound[0].Release()
	bind(t, m, 0, need)
}

func TestASlotIsNotReusedWhileAReaderHasIt(t *testing.T) {
	m, _ := newMemory()
	need := staging.Need{Download: 8}
	first := bind(t, m, 0, need)
	slot := first.Download
	slot.Ref()
	first.Release()
	if bind(t, m, 0, need).Download == slot {
		t.Error("a slot was bound while it had a reference")
	}
	slot.Unref()
	if bind(t, m, 0, need).Download != slot {
		t.Error("a slot that came back was not reused")
	}
}

func TestAnOutgrownScratchBufferLastsUntilItsBatchHasFinished(t *testing.T) {
	m, d := newMemory()
	small := bind(t, m, 0, staging.Need{Scratch: 8})
	old := small.Scratch.Buffer
	if bind(t, m, 1, staging.Need{Scratch: 8}).Scratch.Buffer == old {
		t.Error("two lanes share a scratch buffer")
	}
	bind(t, m, 0, staging.Need{Scratch: 1 << 20})
	if d.live[old] == 0 {
		t.Error("a scratch buffer was destroyed under its batch")
	}
	small.Release()
	m.DestroyUnwanted()
	if d.live[old] != 0 {
		t.Error("an outgrown scratch buffer stays")
	}
}

func TestPassingFaultsAreRetriedAndLastingOnesReported(t *testing.T) {
	m, d := newMemory()
	d.refusals, d.mapFailures = 1, 1
	slot, err := m.TakeUpload(8)
	if err != nil || slot.Bytes == nil || slot.Buffer == 1 || len(d.live) != 1 {
		t.Fatalf("got %+v and %v, with the buffers %v; want a mapped slot in place of the one that failed", slot, err, d.live)
	}
	d.refusals = 100
	if _, err := m.TakeUpload(8); !errors.Is(err, staging.ErrFull) {
		t.Errorf("a full device gave %v while a slot was sure to come back", err)
	}
	if _, err := m.Bind(0, someOfEach); !errors.Is(err, device.ErrOutOfMemory) {
		t.Errorf("a full device gave %v", err)
	}
}

func TestTrimSparesWhatIsRecentOrBusy(t *testing.T) {
	m, d := newMemory()
	trim := func(kind core.Cleanup, busy bool, wantBuffers int) {
		t.Helper()
		m.Trim(kind, []bool{busy, false})
		var bytes int64
		for _, size := range d.live {
			bytes += size
		}
		transfers, uniforms := m.Describe()
		if len(d.live) != wantBuffers || transfers.Reserved+uniforms.Reserved != bytes {
			t.Errorf("the buffers are %v, want %d; the reports are %+v and %+v", d.live, wantBuffers, transfers, uniforms)
		}
	}
	for range 2 {
		bind(t, m, 0, someOfEach).Release()
		trim(core.Periodic, false, 4)
	}
	trim(core.Periodic, false, 0)
	bind(t, m, 0, someOfEach).Release()
	trim(core.Explicit, true, 2)
	trim(core.Explicit, false, 0)
}

func TestPrepareReportsARefusedScratchBufferThoughAPoolIsFull(t *testing.T) {
	m, d := newMemory()
	bind(t, m, 0, staging.Need{Inline: 8})
	d.refusals = 100
	if err := m.Prepare(1, staging.Need{Inline: 8, Scratch: 8}); !errors.Is(err, device.ErrOutOfMemory) {
		t.Errorf("Prepare gave %v, though the lane has no scratch buffer", err)
	}
}

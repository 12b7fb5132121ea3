package wgpu

import (
	"bytes"
	"strings"
	"testing"

	"github.com/tarn/tarn/device"
	"github.com/tarn/tarn/device/wgpu/internal/native"
)

// These tests pin the faults of the bare library that shape the backend. If one fails, a detour can go.

func (r *raw) dispatch(pipeline native.Pipeline, group native.Group, offsets ...uint32) native.Encoder {
	e := r.NewEncoder()
	pass := r.BeginPass(e)
	r.SetPipeline(pass, pipeline)
	r.SetGroup(pass, 0, group, offsets)
	r.Dispatch(pass, 1, 1, 1)
	r.EndPass(pass)
	return e
}

// finishError finishes an encoder that has had no error so far.
func (r *raw) finishError(record func() native.Encoder) string {
	r.Try()
	e := record()
	if err := r.Catch(); err != nil {
		r.tb.Fatalf("before the end of encoding: %v", err)
	}
	r.Try()
	r.ReleaseCommands(r.Finish(e))
	if err := r.Catch(); err != nil {
		return err.Error()
	}
	return ""
}

const storeSource = `
@group(0) @binding(0) var<storage, read_write> a: u32;
@compute @workgroup_size(1) fn main() { a = 7u; }`

func TestLibraryRefusesReadingAndWritingOneBufferOnlyAtFinish(t *testing.T) {
	r := newRaw(t)
	pipeline, layout := r.pipeline(incrementSource, native.Slot{ReadOnly: true}, native.Slot{Binding: 1})
	page := r.buffer(device.Main, 512)
	group := r.NewGroup(layout, []native.GroupEntry{{Buffer: page, Size: 4}, {Binding: 1, Buffer: page, Offset: 256, Size: 4}})
	defer r.ReleaseGroup(group)
	if got := r.finishError(func() native.Encoder { return r.dispatch(pipeline, group) }); !strings.Contains(got, "conflicting usages") {
		t.Errorf("got %q", got)
	}
}

func TestLibraryRefusesCopiesWithinABufferAndUnalignedOnes(t *testing.T) {
	r := newRaw(t)
	a, b := r.buffer(device.Main, 512), r.buffer(device.Main, 512)
	for want, record := range map[string]func(native.Encoder){
		"same buffer": func(e native.Encoder) { r.Copy(e, a, 0, a, 256, 4) },
		"offset 1":    func(e native.Encoder) { r.Copy(e, a, 1, b, 0, 4) },
		"size 3":      func(e native.Encoder) { r.Copy(e, a, 0, b, 0, 3) },
	} {
		got := r.finishError(func() native.Encoder {
			e := r.NewEncoder()
			record(e)
			return e
		})
		if !strings.Contains(got, want) {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}

func TestLibraryLetsQueueWritesOvertakeRecordedCommands(t *testing.T) {
	r := newRaw(t)
	a, b := r.buffer(device.Main, 4), r.buffer(device.Main, 4)
	e := r.NewEncoder()
	r.Copy(e, b, 0, a, 0, 4)
	r.Write(a, 0, words(4, 7))
	r.Submit(r.Finish(e))
	if got := r.read(b, 0, 4); !bytes.Equal(got, words(4, 7)) {
		t.Errorf("got %v", got)
	}
}

func TestLibraryZeroesWhatWasWrittenThroughADynamicOffset(t *testing.T) {
	r := newRaw(t)
	pipeline, layout := r.pipeline(storeSource, native.Slot{Dynamic: true})
	page := r.buffer(device.Main, 512)
	group := r.NewGroup(layout, []native.GroupEntry{{Buffer: page, Size: 4}})
	defer r.ReleaseGroup(group)
	for _, want := range []uint32{0, 7} { // the first read counts as clearing
		r.Submit(r.Finish(r.dispatch(pipeline, group, 256)))
		if got := r.read(page, 256, 4); !bytes.Equal(got, words(4, want)) {
			t.Errorf("got %v, want %d", got, want)
		}
	}
}

func TestLibraryScopesCatchAnotherThreadsErrors(t *testing.T) {
	f := newFramework(t)
	r := f.adopt(t)
	r.dev.Try()
	done := make(chan struct{})
	go func() {
		defer close(done)
		f.ReleaseBuffer(f.NewBuffer(0, 4, false))
	}()
	<-done
	if r.dev.Catch() == nil {
		t.Error("no error")
	}
}

// slowLaunch takes lavapipe about 0.1 ms for each workgroup.
func (r *rig) slowLaunch(workgroups uint32) device.Command {
	launch := launchOf(r.kernel(`
		@group(0) @binding(0) var<storage, read_write> total: atomic<u32>;
		@compute @workgroup_size(1) fn main() {
			var x = atomicLoad(&total);
			for (var i = 0u; i < 60000u; i++) { x = x * 1664525u + (x >> 7u) + i; }
			atomicAdd(&total, x);
		}`), r.create(device.Main, 4))
	launch.Grid.X = workgroups
	return launch
}

func TestLavapipeWaitsInASubmitForTheOneBefore(t *testing.T) {
	r := newRig(t)
	if !strings.Contains(r.Info().Name, "llvmpipe") {
		t.Log("this driver is not lavapipe")
		return
	}
	slow := r.slowLaunch(200)
	r.start(slow)
	r.start(slow)
	r.start(slow)
	if !r.submitWaits || r.finished() == 0 {
		t.Errorf("%d of 3 batches have finished, and submitWaits is %v", r.finished(), r.submitWaits)
	}
}

func TestLibraryAborts(t *testing.T) {
	for name, misuse := range map[string]func(*raw, native.Pipeline, native.GroupLayout, native.Buffer){
		"submitting_invalid_commands": func(r *raw, p native.Pipeline, _ native.GroupLayout, _ native.Buffer) {
			r.Submit(r.Finish(r.dispatch(p, r.NewGroup(r.NewGroupLayout(nil), nil))))
		},
		"submitting_to_a_lost_device": func(r *raw, _ native.Pipeline, _ native.GroupLayout, _ native.Buffer) {
			commands := r.Finish(r.NewEncoder())
			r.Destroy()
			r.Submit(commands)
		},
		"binding_no_bytes": func(r *raw, _ native.Pipeline, l native.GroupLayout, b native.Buffer) {
			r.NewGroup(l, []native.GroupEntry{{Buffer: b}})
		},
		"using_a_group_of_a_destroyed_buffer": func(r *raw, p native.Pipeline, l native.GroupLayout, b native.Buffer) {
			group := r.NewGroup(l, []native.GroupEntry{{Buffer: b, Size: 4}})
			r.DestroyBuffer(b)
			r.Submit(r.Finish(r.dispatch(p, group)))
		},
		"asking_for_an_unmapped_range": func(r *raw, _ native.Pipeline, _ native.GroupLayout, b native.Buffer) {
			r.MappedRange(b, native.MapRead, 4)
		},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRaw(t)
			if inChild() {
				pipeline, layout := r.pipeline(storeSource, native.Slot{})
				misuse(r, pipeline, layout, r.buffer(device.Main, 4))
			} else if output, err := runChild(t); err == nil || !strings.Contains(output, "panicked at") {
				t.Errorf("%v\n%s", err, output)
			}
		})
	}
}

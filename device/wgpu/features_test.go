package wgpu

import (
	"errors"
	"strings"
	"testing"

	"github.com/tarn/tarn/device"
)

// withEveryFeature opens the best adapter with all that it has.
func withEveryFeature(t *testing.T) (*rig, []string) {
	list, err := Adapters(Options{})
	skipIfMissing(t, err)
	return newRigWith(t, Options{Features: list[0].Features}), list[0].Features
}

func TestEveryFeatureOfAnAdapterCanBeTurnedOn(t *testing.T) {
	r, names := withEveryFeature(t)
	for _, name := range names {
		if !r.dev.HasFeature(features[name]) {
			t.Errorf("%s is off", name)
		}
	}
}

func TestAtomicsThatTheReleaseLacksAreRefusedByName(t *testing.T) {
	r, _ := withEveryFeature(t)
	for feature, use := range map[string]string{
		"shader-int64-atomic-min-max": "atomic<u64>; fn f() { atomicMax(&x, 1lu); }",
		"shader-int64-atomic-all-ops": "atomic<i64>; fn f() { atomicAdd(&x, 1li); }",
		"shader-float32-atomic":       "atomic<f32>; fn f() { atomicAdd(&x, 1.0); }",
	} {
		explains := func(err error) bool {
			return strings.Contains(err.Error(), `"`+feature+`"`) && strings.Contains(err.Error(), Version+" cannot turn that on")
		}
		source := "@group(0) @binding(0) var<storage, read_write> x: " + use + "@compute @workgroup_size(1) fn main() { f(); }"
		if _, _, err := r.Compile(device.Source{WGSL: source}); !errors.Is(err, device.ErrCompile) || !explains(err) {
			t.Errorf("compiling with %s: %v", feature, err)
		}
		if _, err := Open(Options{Features: []string{feature}}); !errors.Is(err, device.ErrUnsupported) || !explains(err) {
			t.Errorf("opening with %s: %v", feature, err)
		}
	}
}

func TestTheGuidesWayToTakeAFunctionOfAnF16Runs(t *testing.T) {
	r := newRigWith(t, Options{Features: []string{"shader-f16"}})
	x := r.filled(device.Main, words(4, 0))
	r.do(launchOf(r.kernel(`enable f16; @group(0) @binding(0) var<storage, read_write> x: array<f16>;
		@compute @workgroup_size(1) fn main() { x[0] = f16(exp(f32(x[1]))); }`), x))
	r.expect(x, 0x3C00) // 1.0
}

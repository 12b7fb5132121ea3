package wgpu

import (
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"

	"github.com/tarn/tarn/device"
	"github.com/tarn/tarn/device/internal/wgsl"
	"github.com/tarn/tarn/device/wgpu/internal/native"
)

// features has those that [Options.Features] may name.
var features = map[string]native.Feature{
	"shader-f16":       native.ShaderF16,
	"shader-f64":       native.ShaderF64,
	"shader-int64":     native.ShaderInt64,
	"subgroups":        native.Subgroup,
	"subgroup-barrier": native.SubgroupBarrier,
	"timestamp-query":  native.TimestampQuery,

	"timestamp-query-inside-encoders": native.TimestampsInEncoders,
	"timestamp-query-inside-passes":   native.TimestampsInPasses,
	"pipeline-statistics-query":       native.PipelineStatistics,
}

// absentFeatures are those that wgpu's compiler knows, but that the C API of this release has no number for. The words
// show that a source likely needs one.
var absentFeatures = []struct {
	name  string
	words *regexp.Regexp
}{
	{"shader-int64-atomic-min-max", regexp.MustCompile(`\batomic\s*<\s*[iu]64\b`)},
	{"shader-int64-atomic-all-ops", regexp.MustCompile(`\batomic\s*<\s*[iu]64\b`)},
	{"shader-float32-atomic", regexp.MustCompile(`\batomic\s*<\s*f32\b`)},
}

const notInRelease = "wgpu-native " + Version + " cannot turn that on, whatever the GPU has"

func checkFeatureNames(names []string) error {
	for _, f := range absentFeatures {
		if slices.Contains(names, f.name) {
			return fmt.Errorf("%w: Features has %q, but %s", device.ErrUnsupported, f.name, notInRelease)
		}
	}
	for _, name := range names {
		if _, ok := features[name]; !ok {
			return fmt.Errorf("%w: feature %q is none of %q", device.ErrUnsupported, name, slices.Sorted(maps.Keys(features)))
		}
	}
	return nil
}

// checkEnables refuses a directive whose feature is off.
func (c compiler) checkEnables(m *wgsl.Module) error {
	for _, f := range shaderFeatures {
		if slices.Contains(m.Enables, f.extension) && !c.dev.HasFeature(features[f.name]) {
			return fmt.Errorf("%w: enable %s needs %q in wgpu.Options.Features", device.ErrCompile, f.extension, f.name)
		}
	}
	return nil
}

// shaderFeatures says how a source shows that it needs a feature: for sure by a directive, or likely by a word.
var shaderFeatures = []struct {
	name, extension string
	words           *regexp.Regexp
}{
	{"shader-f16", "f16", regexp.MustCompile(`\bf16\b`)},
	{"shader-f64", "", regexp.MustCompile(`\bf64\b|[\d.]lf\b`)},
	{"shader-int64", "", regexp.MustCompile(`\b[iu]64\b|\dl[iu]\b`)},
	{"subgroups", "subgroups", regexp.MustCompile(`\b(subgroup[A-Z]|quad(Swap|Broadcast)|subgroup_(size|id|invocation_id)\b|num_subgroups\b)`)},
	{"subgroup-barrier", "", regexp.MustCompile(`\bsubgroupBarrier\b`)},
}

// hintMissingFeatures adds the features that a refused source seems to lack, since the compiler says only "Unable to cast".
func (c compiler) hintMissingFeatures(err error, source string) error {
	for _, f := range shaderFeatures {
		if errors.Is(err, device.ErrCompile) && f.words.MatchString(source) && !c.dev.HasFeature(features[f.name]) {
			err = fmt.Errorf("%w\nit may need %q in wgpu.Options.Features", err, f.name)
		}
	}
	for _, f := range absentFeatures {
		if errors.Is(err, device.ErrCompile) && f.words.MatchString(source) {
			err = fmt.Errorf("%w\nit seems to use the feature %q, but %s", err, f.name, notInRelease)
		}
	}
	return err
}

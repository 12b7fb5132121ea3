package wgpu

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"

	"github.com/tarn/tarn/device"
	"github.com/tarn/tarn/device/wgpu/internal/native"
)

// Options choose a library and an adapter, and set up the device. The zero value takes the best adapter there is.
type Options struct {
	// Library is the path of wgpu-native. If it is empty, TARN_WGPU_LIB is used. If that is empty too, the search goes
	// beside the executable, in $CONDA_PREFIX, and then in the system's library folders.
	Library string
	// Adapter is part of the adapter's name, in either case. Among those that match, the first [AdapterKind] wins.
	Adapter string
	// Index chooses the adapter with that [Adapter.Index], which must also match the other options. At 0 the best one
	// that matches and works is taken, which is adapter 0 if that does.
	Index int
	// Features are required of the adapter. Kernels can use "shader-f16", "shader-f64", "shader-int64", "subgroups" and
	// "subgroup-barrier". "timestamp-query" is turned on whenever the adapter has it. "timestamp-query-inside-encoders",
	// "timestamp-query-inside-passes" and "pipeline-statistics-query" are for your own passes, on [Backend.Native].
	//
	// On Mesa's lavapipe, some functions of an f16, such as exp, kill the process when the kernel is launched.
	Features []string
	// MemoryPercent, from 1 to 100, makes Create run out of memory at that share of what the driver offers this
	// process. It is off at 0, and on drivers that do not report their budget. wgpu-native gives up the device if
	// the offer later shrinks below what is in use, so prefer tarn's own budget.
	MemoryPercent int
	// SkipWorkgroupZeroing lets var<workgroup> variables start with any contents, where WGSL promises zeros. It saves
	// each workgroup a pass over them and a barrier. Set it only if every kernel writes them before it reads them.
	SkipWorkgroupZeroing bool
}

// Adapter describes a GPU, or a driver that imitates one.
type Adapter struct {
	Name string `json:"name"`
	// API is "Vulkan", "Metal" or "D3D12".
	API  string      `json:"api"`
	Kind AdapterKind `json:"kind"`
	// Features lists what [Options.Features] may ask of it.
	Features []string      `json:"features"`
	Limits   device.Limits `json:"limits"`
	// Index counts all the machine's adapters from 0, best first, whatever the options. A GPU with two APIs has two.
	Index int `json:"index"`
}

// AdapterKind says what hardware is behind an adapter.
type AdapterKind string

// The kinds of adapter, best first.
const (
	Discrete   AdapterKind = "discrete"
	Integrated AdapterKind = "integrated"
	Other      AdapterKind = "other"
	CPU        AdapterKind = "cpu"
)

var (
	kindOrder = []AdapterKind{Discrete, Integrated, Other, CPU}
	kinds     = map[native.AdapterType]AdapterKind{native.DiscreteGPU: Discrete, native.IntegratedGPU: Integrated, native.CPU: CPU}
	apis      = map[native.API]string{native.Vulkan: "Vulkan", native.Metal: "Metal", native.D3D12: "D3D12"}
)

// Adapters lists the adapters that match the options, best first.
// The error wraps [ErrNoLibrary], [ErrVersion] or [ErrNoAdapter], or [device.ErrUnsupported] for a bad option.
func Adapters(options Options) ([]Adapter, error) {
	s, err := startSurvey(options, 0)
	if err != nil {
		return nil, err
	}
	defer s.release()
	matches, err := choose(s.found, options)
	var list []Adapter
	for _, m := range matches {
		list = append(list, m.Adapter)
	}
	return list, err
}

// Open opens the first of [Adapters] that works, and fails as that does.
func Open(options Options) (*Backend, error) {
	s, err := startSurvey(options, 0)
	if err != nil {
		return nil, err
	}
	defer s.release()
	matches, err := choose(s.found, options)
	if err != nil {
		return nil, err
	}
	var wanted []native.Feature
	for _, name := range options.Features {
		wanted = append(wanted, features[name])
	}
	var refusals []error
	for _, m := range matches {
		dev, err := s.instance.NewDevice(m.handle, s.withTimestamps(m, wanted))
		if err == nil {
			var b *Backend
			b, err = newBackend(dev, m.title(), options)
			if err == nil {
				b.submitWaits = m.Kind == CPU
				return b, nil
			}
		}
		refusals = append(refusals, fmt.Errorf("%s: %w", m.title(), err))
	}
	return nil, fmt.Errorf("%w: %w", ErrNoAdapter, errors.Join(refusals...))
}

// Handles are a framework's own wgpu-native objects.
type Handles struct {
	// Library is the file that the framework loaded them from, found as for [Options.Library].
	Library string
	// Instance, Device and Queue are a WGPUInstance, one of its devices, and that device's queue.
	Instance, Device, Queue uintptr
	// Adapter is the device's WGPUAdapter. It is optional, and only names the backend.
	Adapter uintptr
}

// Adopt makes a backend on a framework's device, which Close leaves working. The backend takes references of its own.
// Polling it runs the callbacks of all the instance's devices. See [Backend.Native] for the rules of sharing.
func Adopt(handles Handles) (*Backend, error) {
	if handles.Instance == 0 || handles.Device == 0 || handles.Queue == 0 {
		return nil, fmt.Errorf("%w: adopting needs an instance, a device and a queue", device.ErrUnsupported)
	}
	lib, _, err := load(handles.Library)
	if err != nil {
		return nil, err
	}
	instance := lib.ShareInstance(handles.Instance)
	defer instance.Release()
	title := "adopted device"
	if handles.Adapter != 0 {
		title = describe(instance, native.Adapter(handles.Adapter)).title()
	}
	return newBackend(instance.ShareDevice(handles.Device, handles.Queue), title, Options{})
}

// survey is an instance and all its adapters.
type survey struct {
	instance *native.Instance
	found    []candidate
}

type candidate struct {
	Adapter
	handle native.Adapter
}

func (c candidate) title() string { return fmt.Sprintf("%s (%s)", c.Name, c.API) }

func startSurvey(options Options, flags native.InstanceFlags) (*survey, error) {
	if options.MemoryPercent < 0 || options.MemoryPercent > 100 {
		return nil, fmt.Errorf("%w: MemoryPercent is %d, outside 0 to 100", device.ErrUnsupported, options.MemoryPercent)
	}
	if options.Index < 0 {
		return nil, fmt.Errorf("%w: Index is %d, and adapters are numbered from 0", device.ErrUnsupported, options.Index)
	}
	if err := checkFeatureNames(options.Features); err != nil {
		return nil, err
	}
	lib, _, err := load(options.Library)
	if err != nil {
		return nil, err
	}
	quietMesa()
	instance, err := lib.NewInstance(uint8(options.MemoryPercent), flags)
	if err != nil {
		return nil, fmt.Errorf("%w: %w", ErrNoAdapter, err)
	}
	s := &survey{instance: instance}
	for _, handle := range instance.Adapters() {
		s.found = append(s.found, describe(instance, handle))
	}
	return s, nil
}

// withTimestamps adds timestamps to the features wanted of an adapter that has them. They cost nothing until they are
// used, and cannot be turned on later.
func (s *survey) withTimestamps(c candidate, wanted []native.Feature) []native.Feature {
	if slices.Contains(wanted, native.TimestampQuery) || !s.instance.HasFeature(c.handle, native.TimestampQuery) {
		return wanted
	}
	return append(slices.Clip(wanted), native.TimestampQuery)
}

func (s *survey) release() {
	for _, c := range s.found {
		s.instance.ReleaseAdapter(c.handle)
	}
	s.instance.Release()
}

func describe(instance *native.Instance, handle native.Adapter) candidate {
	name, api, kind := instance.Describe(handle)
	a := Adapter{
		Name:   name,
		API:    cmp.Or(apis[api], "other"),
		Kind:   cmp.Or(kinds[kind], Other),
		Limits: limitsOf(instance.Limits(handle)),
	}
	for _, name := range slices.Sorted(maps.Keys(features)) {
		if instance.HasFeature(handle, features[name]) {
			a.Features = append(a.Features, name)
		}
	}
	return candidate{a, handle}
}

// choose returns the candidates that match, best first.
func choose(found []candidate, options Options) ([]candidate, error) {
	if len(found) == 0 {
		return nil, fmt.Errorf("%w: wgpu-native found no Vulkan, Metal or Direct3D 12 driver", ErrNoAdapter)
	}
	var matches []candidate
	var reasons []string
	for i, c := range slices.SortedStableFunc(slices.Values(found), byKind) {
		c.Index = i
		missing := slices.DeleteFunc(slices.Clone(options.Features), func(f string) bool { return slices.Contains(c.Features, f) })
		switch {
		case options.Index != 0 && options.Index != i:
			reasons = append(reasons, fmt.Sprintf("%s has index %d, not %d", c.title(), i, options.Index))
		case !strings.Contains(strings.ToLower(c.title()), strings.ToLower(options.Adapter)):
			reasons = append(reasons, fmt.Sprintf("%s is not named %q", c.title(), options.Adapter))
		case len(missing) > 0:
			reasons = append(reasons, fmt.Sprintf("%s lacks %s", c.title(), strings.Join(missing, ", ")))
		default:
			matches = append(matches, c)
		}
	}
	if len(matches) == 0 {
		return nil, fmt.Errorf("%w: %s", ErrNoAdapter, strings.Join(reasons, "; "))
	}
	return matches, nil
}

func byKind(a, b candidate) int {
	return slices.Index(kindOrder, a.Kind) - slices.Index(kindOrder, b.Kind)
}

// largestBuffer caps MaxBuffer. On some Vulkan drivers wgpu reports no real limit, and the C API hides the driver's
// limit on one allocation, which is this much on many.
const largestBuffer = 4<<30 - 2<<20

func limitsOf(l native.Limits) device.Limits {
	alignment := max(256, int64(l.MinStorageBufferOffsetAlignment))
	maxBuffer := roundDown(int64(min(l.MaxBufferSize, largestBuffer)), alignment)
	return device.Limits{
		Alignment:        alignment,
		MaxBuffer:        maxBuffer,
		BindAlignment:    int64(l.MinStorageBufferOffsetAlignment),
		BindGranule:      word,
		MaxBinding:       roundDown(int64(min(l.MaxStorageBufferBindingSize, uint64(maxBuffer))), word),
		UniformAlignment: int64(l.MinUniformBufferOffsetAlignment),
		MaxUniform:       roundDown(int64(min(l.MaxUniformBufferBindingSize, math.MaxInt32)), uniformGranule),
		MaxGrid:          l.MaxComputeWorkgroupsPerDimension,
	}
}

package wgpu

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/tarn/tarn/device"
)

func TestOneBufferIsReadAndWrittenInOneLaunch(t *testing.T) {
	r := newRig(t)
	page, k := r.filled(device.Main, words(512)), r.kernel(incrementSource)
	a, b := part(page, 0, 4), part(page, 256, 4)
	var batch []device.Command
	for range 50 {
		batch = append(batch, launchOf(k, a, b), launchOf(k, b, a))
	}
	r.do(batch...)
	r.expect(a, 100)
}

func TestRepeatedLaunchSeesItsOwnWrites(t *testing.T) {
	r := newRig(t)
	a := r.filled(device.Main, words(4))
	r.do(slices.Repeat([]device.Command{launchOf(r.kernel(incrementSource), a, a)}, 200)...)
	r.expect(a, 200)
}

func TestUploadLandsBetweenTheLaunchesAroundIt(t *testing.T) {
	r := newRig(t)
	k, a := r.kernel(incrementSource), r.filled(device.Main, words(4, 1))
	before, after := r.create(device.Main, 4), r.create(device.Main, 4)
	r.do(launchOf(k, a, before), copyOf(a, r.staged(words(4, 10))), launchOf(k, a, after))
	r.expect(before, 2)
	r.expect(after, 11)
}

func TestLazyZeroingSparesWhatKernelsWroteInAFreshBuffer(t *testing.T) {
	r := newRig(t)
	k, page, uniforms := r.kernel(addSource), r.create(device.Main, 4096), r.create(device.Uniform, 4096)
	for i := range int64(8) {
		amount := part(uniforms, 256*(8-i), 16)
		r.do(copyOf(amount, r.staged(words(16, uint32(i+1)))), launchOf(k, part(page, 256*i, 4), amount))
	}
	for i := range int64(8) {
		r.expect(part(page, 256*i, 4), uint32(i+1))
	}
}

func TestUniformOffsetsShareOneBindGroup(t *testing.T) {
	r := newRig(t)
	data := make([]byte, 4096)
	for i := range 16 {
		data[256*i] = byte(i + 1)
	}
	k, total, uniforms := r.kernel(addSource), r.filled(device.Main, words(4)), r.filled(device.Uniform, data)
	var batch []device.Command
	for i := range int64(16) {
		batch = append(batch, launchOf(k, total, part(uniforms, 256*i, 4)))
	}
	r.do(batch...)
	r.expect(total, 16*17/2)
	if n := r.Live().BindGroups; n != 1 {
		t.Errorf("%d bind groups, want 1", n)
	}
}

func TestUniformsPastTheDynamicLimitStillWork(t *testing.T) {
	r := newRig(t)
	r.limits.MaxDynamicUniformBuffersPerPipelineLayout = 1
	k := r.kernel(`
		@group(0) @binding(0) var<storage, read_write> out: u32;
		@group(0) @binding(1) var<uniform> a: u32;
		@group(0) @binding(2) var<uniform> b: u32;
		@compute @workgroup_size(1) fn main() { out = 100u * out + 10u * a + b; }`)
	out, u := r.filled(device.Main, words(4)), r.filled(device.Uniform, slices.Concat(words(256, 1), words(256, 2)))
	one, two := part(u, 0, 4), part(u, 256, 4)
	r.do(launchOf(k, out, one, two), launchOf(k, out, two, one))
	r.expect(out, 1221)
}

func TestEmptyArgumentsGetAPlaceholderOfOneElement(t *testing.T) {
	r := newRig(t)
	out := r.create(device.Main, 8)
	var batch []device.Command
	for _, n := range []int{1, 3, 5000} { // the placeholders grow within the batch
		batch = append(batch, launchOf(r.kernel(fmt.Sprintf(`
			struct List { count: u32, items: array<array<u32, %d>> }
			@group(0) @binding(0) var<storage, read_write> sink: array<u32>;
			@group(0) @binding(1) var<storage, read> list: List;
			@group(0) @binding(2) var<storage, read_write> out: array<u32, 2>;
			@compute @workgroup_size(1) fn main() {
				sink[0] = 9u;
				out[0] += arrayLength(&list.items);
				out[1] += list.count;
			}`, n)), device.Range{}, device.Range{}, out))
	}
	r.do(batch...)
	r.do(batch...)
	r.expect(out, 6, 0)
}

func TestBadCommandsAreLeftOutAndTheRestRun(t *testing.T) {
	r := newRig(t)
	limits := r.Info().Limits
	k, add := r.kernel(incrementSource), r.kernel(addSource)
	wide := r.kernel(`@group(0) @binding(0) var<storage, read_write> v: array<vec3<u32>>;
		@compute @workgroup_size(1) fn main() { v[0].x = 1u; }`)
	a, page, u := r.filled(device.Main, words(4)), r.create(device.Main, 1024), r.create(device.Uniform, 264)
	up, down, gone := r.create(device.Upload, 8), r.create(device.Download, 8), r.create(device.Main, 4)
	r.do(launchOf(k, gone, gone), launchOf(add, a, part(u, 0, 4)))
	r.Destroy(gone.Buffer)
	hugeGrid, badIndirect := launchOf(k, a, a), launchOf(k, a, a)
	hugeGrid.Grid.Y = limits.MaxGrid + 1
	badIndirect.Indirect = part(u, 2, 12)

	cases := []struct {
		command device.Command
		want    string
	}{
		{device.Command{}, "unknown operation"},
		{launchOf(k+1000, a, a), "does not exist"},
		{launchOf(k, a), "takes 2 arguments"},
		{launchOf(k, gone, gone), "does not exist"},
		{launchOf(k, a, part(u, 0, 4)), "wrong kind"},
		{launchOf(k, a, part(page, 2, 4)), "no multiple"},
		{launchOf(k, a, part(page, 1024, 4)), "of a buffer of 1024"},
		{launchOf(wide, part(page, 0, 12)), "needs 16"},
		{launchOf(add, a, part(u, 4, 4)), "no multiple"},
		{launchOf(add, a, part(u, 256, 4)), "no room to pad"},
		{launchOf(add, a, device.Range{}), "does not exist"},
		{hugeGrid, "workgroups"},
		{badIndirect, "multiple of 4"},
		{copyOf(a, part(page, 0, 8)), "8 bytes into 4"},
		{copyOf(part(up, 0, 4), a), "wrong kind"},
		{copyOf(part(down, 1, 4), a), "wrong kind"},
		{copyOf(a, part(page, -4, 4)), "offset -4"},
		{fillOf(part(page, 0, 0), 0), "0 bytes"},
		{fillOf(part(page, 1<<62, 1<<62), 0), "of a buffer"},
	}
	var batch []device.Command
	for _, c := range cases {
		batch = append(batch, c.command, launchOf(k, a, a))
	}
	failures := r.start(batch...)
	if len(failures) != len(cases) {
		t.Fatalf("commands %v failed, want the %d even ones", indexes(failures), len(cases))
	}
	for i, f := range failures {
		if f.Index != 2*i || f.Fence != r.fence || !errors.Is(f.Err, device.ErrUnsupported) || !strings.Contains(f.Err.Error(), cases[i].want) {
			t.Errorf("got %+v, want command %d to fail with %q", f, 2*i, cases[i].want)
		}
	}
	r.expect(a, uint32(len(cases)))
}

func TestErrorsThatOnlyWgpuSeesAreTracedToTheirCommands(t *testing.T) {
	r := newRig(t)
	k, a, page := r.kernel(incrementSource), r.create(device.Main, 4), r.create(device.Main, 1024)
	// With our own checks blinded, the grid fails at the end of encoding and the offset when its group is made.
	hugeGrid := launchOf(k, a, a)
	hugeGrid.Grid.X = r.info.Limits.MaxGrid + 1
	r.info.Limits.MaxGrid++
	r.info.Limits.BindAlignment = 1
	good, misaligned := launchOf(k, a, a), launchOf(k, a, part(page, 1, 4))
	for range 2 {
		failures := r.try(copyOf(a, r.staged(words(4, 10))), good, hugeGrid, fillOf(part(a, 1, 1), 1), misaligned, device.Command{}, good)
		if got := indexes(failures); !slices.Equal(got, []int{2, 4, 5}) {
			t.Fatalf("failures: %v", failures)
		}
		if !strings.Contains(failures[0].Err.Error(), "dispatch") || !strings.Contains(failures[1].Err.Error(), "alignment") {
			t.Errorf("failures: %v", failures)
		}
		r.expect(a, 256+12)
	}
}

func TestBindGroupsGoWithTheirBufferOrKernel(t *testing.T) {
	r := newRig(t)
	k, other := r.kernel(incrementSource), r.kernel(incrementSource)
	a, b := r.create(device.Main, 4), r.create(device.Main, 4)
	r.do(launchOf(k, a, a), launchOf(k, a, b), launchOf(k, b, a), launchOf(other, a, a))
	counts := []int{r.Live().BindGroups}
	r.Destroy(b.Buffer)
	counts = append(counts, r.Live().BindGroups)
	r.DestroyKernel(other)
	counts = append(counts, r.Live().BindGroups)
	if want := []int{4, 2, 1}; !slices.Equal(counts, want) {
		t.Errorf("bind groups: %v, want %v", counts, want)
	}
}

func TestFullCacheStaysBoundedAndBindsTheRightRanges(t *testing.T) {
	r := newRig(t)
	const n = maxGroups + 1000
	k, page := r.kernel(incrementSource), r.create(device.Main, 256*(n+1))
	batch := make([]device.Command, n)
	for i := range int64(n) {
		batch[i] = launchOf(k, part(page, 256*i, 4), part(page, 256*(i+1), 4))
	}
	r.do(batch...)
	r.expect(part(page, 256*n, 4), n)
	r.do(fillOf(part(page, 0, 4), 7))
	r.do(batch...)
	r.expect(part(page, 256*n, 4), n+7)
	if live := r.Live().BindGroups; live != maxGroups+1 { // one is the fill's
		t.Errorf("%d bind groups, want %d", live, maxGroups+1)
	}
}

const countSource = `
@group(0) @binding(0) var<storage, read_write> count: atomic<u32>;
@group(0) @binding(1) var<uniform> amount: u32;
@compute @workgroup_size(1) fn main() { atomicAdd(&count, amount); }`

func testIndirectGrids(t *testing.T, r *rig) {
	k, count := r.kernel(countSource), r.create(device.Main, 4)
	// The grids share a buffer with the uniform.
	u := r.filled(device.Uniform, slices.Concat(words(256, 2, 3, 1, 1, r.Info().Limits.MaxGrid+1, 1, 0, 1, 1), words(16, 10)))
	launch := func(grid int64) device.Command {
		c := launchOf(k, count, part(u, 256, 4))
		c.Grid, c.Indirect = device.Grid{}, part(u, grid*gridSize, gridSize)
		return c
	}
	const many = logSize/gridSize + 5
	batch := append(slices.Repeat([]device.Command{launch(0)}, many), launch(1), launch(2), launchOf(k, count, part(u, 256, 4)))
	for round := range uint32(2) {
		failures := r.try(batch...)
		if len(failures) != 1 || failures[0].Index != many || failures[0].Fence != r.fence {
			t.Errorf("failures: %v", failures)
		}
		r.expect(count, (round+1)*(many*60+10))
	}
}

func TestIndirectGridPastTheLimitFailsWithoutRunning(t *testing.T) {
	t.Run("own device", func(t *testing.T) { testIndirectGrids(t, newRig(t)) })
	t.Run("adopted device that does not check", func(t *testing.T) { testIndirectGrids(t, newFramework(t).adopt(t)) })
}

func TestWarmLaunchesDoNotAllocate(t *testing.T) {
	r := newRig(t)
	k, page, u := r.kernel(addSource), r.create(device.Main, 4096), r.create(device.Uniform, 4096)
	var commands []device.Command
	for i := range int64(16) {
		commands = append(commands, launchOf(k, part(page, 256*i, 4), part(u, 256*i, 4)))
	}
	r.rec.encoder = r.dev.NewEncoder()
	allocations := testing.AllocsPerRun(10, func() {
		for i := range commands {
			r.must(r.record(&commands[i], i))
		}
	})
	r.dev.ReleaseCommands(r.dev.Finish(r.outsidePass()))
	if allocations != 0 && !raceEnabled {
		t.Errorf("%v allocations for 16 launches", allocations)
	}
}

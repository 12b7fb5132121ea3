package view

import (
	"fmt"
	"math"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/tarn/tarn/internal/core"
	"github.com/tarn/tarn/internal/tools/view/viewtest"
)

func save(t testing.TB, timeline *Timeline) string {
	t.Helper()
	file, err := os.Create(filepath.Join(t.TempDir(), "page.html"))
	if err != nil {
		t.Fatal(err)
	}
	if err := timeline.WriteHTML(file); err != nil {
		t.Fatal(err)
	}
	if err := file.Close(); err != nil {
		t.Fatal(err)
	}
	return file.Name()
}

// workload is a random history, with its state after each event worked out on the side.
type workload struct {
	Timeline
	moments []viewtest.Moment
	figures viewtest.Figures
}

const (
	slotBytes    = 1 << 20
	slotsPerPage = 16
	spikeBytes   = 5<<30 + 1
)

// newWorkload keeps up to slots allocations live. Halfway, one huge allocation lives for a single
// event, which any careless downsampling would lose.
func newWorkload(allocs, slots, streams int) *workload {
	w := &workload{moments: []viewtest.Moment{{}}}
	random := rand.New(rand.NewPCG(1, 2))
	after := func(live, reserved int64, pages, slices int) {
		m := w.moments[len(w.moments)-1]
		m = viewtest.Moment{Event: m.Event + 1, Live: m.Live + live, Reserved: m.Reserved + reserved, Pages: m.Pages + pages, Slices: m.Slices + slices}
		w.moments = append(w.moments, m)
		w.figures.PeakLive, w.figures.PeakReserved = max(w.figures.PeakLive, m.Live), max(w.figures.PeakReserved, m.Reserved)
		w.figures.Allocs += int64(max(slices, 0))
		w.figures.BuffersCreated += int64(max(pages, 0))
	}
	type occupant struct {
		id   uint64
		size int64
	}
	occupants, created := make([]occupant, slots), make([]bool, slots/slotsPerPage+1)
	place := func(slot int) (uint64, int64) {
		page := slot / slotsPerPage
		if !created[page] {
			created[page] = true
			w.Create(uint64(page+1), slotsPerPage*slotBytes)
			after(0, slotsPerPage*slotBytes, 1, 0)
		}
		return uint64(page + 1), int64(slot%slotsPerPage) * slotBytes
	}
	for id := uint64(1); id < uint64(allocs); id++ {
		if id%1000 == 1 {
			w.Step()
			after(0, 0, 0, 0)
		}
		slot, other := random.IntN(slots), random.IntN(slots)
		if old := occupants[slot]; old.id != 0 && occupants[other].id == 0 {
			page, offset := place(other)
			w.Move(old.id, page, offset)
			occupants[other] = old
			w.figures.BytesMoved += old.size
			after(0, 0, 0, 0)
		} else if old.id != 0 {
			w.Free(old.id)
			after(-old.size, 0, 0, -1)
		}
		size := 1 + random.Int64N(slotBytes)
		page, offset := place(slot)
		w.Alloc(id, page, offset, Request{Name: fmt.Sprint(id), Size: size, Stream: fmt.Sprint("s", random.IntN(streams)), Label: fmt.Sprint("layer ", id%40)})
		occupants[slot] = occupant{id, size}
		after(size, 0, 0, 1)
		if id == uint64(allocs/2) {
			w.Create(1<<60, spikeBytes)
			after(0, spikeBytes, 1, 0)
			w.Alloc(0, 1<<60, 0, Request{Name: "spike", Size: spikeBytes, Stream: "s0", Label: "logits"})
			after(spikeBytes, 0, 0, 1)
			w.Free(0)
			after(-spikeBytes, 0, 0, -1)
			w.Destroy(1 << 60)
			after(0, -spikeBytes, -1, 0)
		}
	}
	return w
}

func (w *workload) checkWindow(t *testing.T, got viewtest.Window) {
	t.Helper()
	want := viewtest.Window{From: got.From, To: got.To}
	for _, m := range w.moments[got.From : got.To+1] {
		want.PeakLive, want.PeakReserved = max(want.PeakLive, m.Live), max(want.PeakReserved, m.Reserved)
	}
	if got != want {
		t.Errorf("the chart shows %+v, want %+v", got, want)
	}
}

func sumOf(page *viewtest.Page, table string) int64 {
	return viewtest.Eval[int64](page, fmt.Sprintf(`[...document.querySelectorAll("%s [data-value]")].reduce((sum, e) => sum + +e.dataset.value, 0)`, table))
}

func TestThePageAgreesWithIndependentFigures(t *testing.T) {
	w := newWorkload(30_000, 3000, 1000)
	w.Peer, w.figures.PeerReserved = []Sample{{0, 1 << 30}, {100, 7 << 30}, {100, 2 << 30}}, 7<<30
	page := viewtest.Open(t, save(t, &w.Timeline))
	end := len(w.moments) - 1

	if got := page.Figures(); got != w.figures || got.BytesMoved == 0 {
		t.Errorf("the headline is %+v, want %+v", got, w.figures)
	}
	w.checkWindow(t, page.Window())
	if got := page.Moment(); got != w.moments[got.Event] || got.Live != w.figures.PeakLive {
		t.Errorf("the first moment is %+v, want the peak of %d", got, w.figures.PeakLive)
	}
	wantText(t, page.Text("#largest tbody tr"), "spike\tlogits\ts0", "5.00 GiB")
	wantText(t, page.Text("#legend"), "991 other streams", "PyTorch reserved")
	wantText(t, page.Hover("#chart .u-over", 0.9, 0.5), "PyTorch reserved\n2 GiB", "in step 2")

	// The spike is on the canvas, not only in the data: some column is painted far above the rest.
	if !viewtest.Eval[bool](page, `{
		const canvas = document.querySelector("#chart canvas");
		const row = canvas.getContext("2d").getImageData(0, 100, canvas.width, 1).data;
		row.some((_, i) => i % 4 === 0 && i > canvas.width && row[i + 3] > 200);
	}`) {
		t.Error("the spike is not drawn")
	}

	window := page.Zoom(0.6, 0.8)
	if from, to := float64(window.From)/float64(end), float64(window.To)/float64(end); from < 0.59 || from > 0.61 || to < 0.79 || to > 0.81 {
		t.Errorf("zoomed to %+v of %d events", window, end)
	}
	w.checkWindow(t, window)
	for range 2 {
		got := page.Pick(0.5)
		if middle := (window.From + window.To) / 2; got != w.moments[got.Event] || max(got.Event-middle, middle-got.Event) > (window.To-window.From)/50 {
			t.Errorf("in %+v, picked %+v; at that event the state is %+v", window, got, w.moments[got.Event])
		}
		if streams, labels := sumOf(page, "#by-stream"), sumOf(page, "#by-label"); streams != got.Live || labels != got.Live {
			t.Errorf("streams add up to %d and labels to %d, want %d", streams, labels, got.Live)
		}
		window = page.Zoom(0.3, 0.33)
		w.checkWindow(t, window)
	}
	page.Click("#reset", 0.5, 0.5)
	if got := page.Window(); got.From != 0 || got.To != end {
		t.Errorf("after a reset the chart shows %+v of %d events", got, end)
	}
	page.Click("#to-end", 0.5, 0.5)
	if got := page.Moment(); got != w.moments[end] {
		t.Errorf("the end is %+v, want %+v", got, w.moments[end])
	}
}

func TestTheMapFollowsMovesAndShowsUsersTextAsText(t *testing.T) {
	const hostile = `</script><b>{{data}}<!--`
	timeline := &Timeline{Title: hostile, Notes: []string{hostile}}
	timeline.Create(7, 4096)
	timeline.Alloc(1, 7, 0, Request{Name: hostile, Size: 1024, Stream: hostile, Label: hostile})
	timeline.Alloc(2, 0, 0, Request{Stream: "other"})
	timeline.Move(1, 7, 3072)
	page := viewtest.Open(t, save(t, timeline))

	wantText(t, page.Hover("#page", 0.1, 0.02), "Allocation "+hostile, "label\n"+hostile, "1,024 bytes", "page 7", "offset\n0")
	wantText(t, page.Hover("#page", 0.9, 0.95), "Free", "25.0% in use")
	page.Click("#to-end", 0.5, 0.5)
	wantText(t, page.Hover("#map", 0.5, 0.03), "Free")
	wantText(t, page.Hover("#map", 0.5, 0.93), "offset\n3,072")
	wantText(t, page.Hover("#chart .u-over", 0.9, 0.5), hostile+"\n1 KiB")
	for _, selector := range []string{"h1", "#notes", "#legend", "#by-label", "#by-stream", "#largest"} {
		wantText(t, page.Text(selector), hostile)
	}
	if n := viewtest.Eval[int](page, `document.querySelectorAll("b").length`); n != 0 {
		t.Errorf("%d elements came from a user's text", n)
	}

	const pixel = `document.getElementById("page").getContext("2d").getImageData(5, 5, 1, 1).data[0]`
	page.Prefer("light")
	light := viewtest.Eval[int](page, pixel)
	page.Prefer("dark")
	if dark := viewtest.Eval[int](page, pixel); light < 200 || dark > 80 {
		t.Errorf("free memory has brightness %d in light and %d in dark", light, dark)
	}
}

func TestSpilledBytesAreShownApart(t *testing.T) {
	const hostile = `</script><b>`
	follower := NewFollower(&Timeline{Peer: []Sample{{3, 1 << 10}}})
	for _, e := range []core.Event{
		{Kind: core.PageCreated, Page: 7, Size: 4096},
		{Kind: core.BufferAllocated, Buffer: 1, Size: 1024, Label: "spilled before"},
		{Kind: core.BufferSpilled, Buffer: 1, Size: 1024},
		{Kind: core.BufferAllocated, Buffer: 2, Size: 2048, Page: 7, Label: hostile},
		{Kind: core.BufferSpilled, Buffer: 2, Size: 2048},
		{Kind: core.BufferAllocated, Buffer: 3, Size: 2048, Page: 7},
		{Kind: core.BufferRestored, Buffer: 2, Size: 2048, Page: 7, Offset: 2048},
		{Kind: core.BufferReleased, Buffer: 1, Size: 1024},
	} {
		follower.Follow(e)
	}
	page := viewtest.Open(t, save(t, follower.Timeline))
	want := viewtest.Figures{Allocs: 3, PeakLive: 5120, PeakReserved: 4096, PeakSpilled: 3072, BuffersCreated: 1, BytesMoved: 2048, PeerReserved: 1024}
	if got, notes := page.Figures(), page.Text("#notes"); got != want || notes != "" {
		t.Errorf("the headline is %+v, want %+v, and the notes are %q", got, want, notes)
	}
	if got := page.Window(); got.PeakLive != want.PeakLive || got.PeakReserved != want.PeakReserved {
		t.Errorf("the chart shows %+v", got)
	}
	wantText(t, page.Text("#legend"), "spilled to host memory")

	for i, m := range []struct {
		live, spilled int64
		slices        int
	}{{0, 0, 0}, {1024, 1024, 0}, {3072, 1024, 1}, {3072, 3072, 0}, {5120, 3072, 1}, {5120, 1024, 2}, {4096, 0, 2}} {
		across := (float64(i) + 1.5) / 8
		want := viewtest.Moment{Event: i + 1, Live: m.live, Spilled: m.spilled, Reserved: 4096, Pages: 1, Slices: m.slices}
		if got := page.Pick(across); got != want || sumOf(page, "#spilled") != m.spilled {
			t.Errorf("got %+v, want %+v, and the spilled allocations have %d bytes", got, want, sumOf(page, "#spilled"))
		}
		// The axis ends 5% above the peak.
		for colour, bytes := range map[string]int64{"spilled": m.spilled, "group0": m.live - m.spilled} {
			if got, want := paintedShare(page, across, colour), float64(bytes)/5120/1.05; math.Abs(got-want) > 0.02 {
				t.Errorf("after event %d, %s fills %.2f of the chart's height, want %.2f", i+1, colour, got, want)
			}
		}
	}
	wantText(t, page.Hover("#page", 0.9, 0.95), "label\n"+hostile, "spills so far\n1, the last at event 4", "offset\n2,048")
	// PyTorch's sample follows the third allocation, and no spill counts towards that.
	wantText(t, page.Hover("#chart .u-over", 4.5/8, 0.5), "live\n3 KiB\nspilled\n3 KiB", "PyTorch reserved\n0 B")

	page.Click("#to-spilled", 0.5, 0.5)
	wantText(t, page.Text("#moment"), "0 B resident of 4 KiB reserved", "3 KiB spilled")
	wantText(t, page.Text("#spilled tbody"), "#2\t"+hostile+"\t(unnamed)\t4\tlive at the end\t2 KiB", "#1\tspilled before\t(unnamed)\t2\t7\t1 KiB")
	wantText(t, page.Hover("#page", 0.1, 0.02), "Free", "0.0% in use")
	if n := viewtest.Eval[int](page, `document.querySelectorAll("b").length`); n != 0 {
		t.Errorf("%d elements came from a user's text", n)
	}
}

// paintedShare returns how much of the chart's height has a colour of the palette, at a fraction of its width.
func paintedShare(page *viewtest.Page, across float64, colour string) float64 {
	return viewtest.Eval[float64](page, fmt.Sprintf(`{
		const over = document.querySelector(".u-over"), canvas = document.querySelector("#chart canvas");
		const copy = new OffscreenCanvas(canvas.width, canvas.height).getContext("2d");
		copy.drawImage(canvas, 0, 0);
		const column = copy.getImageData(over.offsetLeft + %f * over.offsetWidth, over.offsetTop, 1, over.offsetHeight).data;
		let painted = 0;
		for (let i = 0; i < column.length; i += 4) painted += "rgb(" + column.slice(i, i + 3).join(", ") + ")" === palette[%q];
		painted / over.offsetHeight;
	}`, across, colour))
}

func TestContradictoryEventsAreCountedAndTheRestIsDrawn(t *testing.T) {
	var timeline Timeline
	timeline.Free(9)
	timeline.Move(9, 1, 0)
	timeline.Spill(9)
	timeline.Destroy(9)
	timeline.Create(1, 100)
	timeline.Create(1, 100)
	timeline.Alloc(1, 1, 50, Request{Size: 60}) // leaves its page
	timeline.Alloc(1, 1, 0, Request{Size: 8})
	timeline.Restore(1, 1, 0)
	timeline.Alloc(2, 1, 0, Request{Size: -8})
	page := viewtest.Open(t, save(t, &timeline))
	wantText(t, page.Text("#notes"), "not drawn: 9.")
	if text := page.Text("body"); strings.Contains(strings.ToLower(text), "spilled") {
		t.Errorf("nothing was spilled, and the page says %q", text)
	}
	if got, want := page.Moment(), (viewtest.Moment{Event: 3, Live: 60, Reserved: 100, Pages: 1, Slices: 1}); got != want {
		t.Errorf("got %+v, want %+v", got, want)
	}
}

func TestAnEmptyPageWorksAndItsFaultsWouldBeSeen(t *testing.T) {
	page := viewtest.Open(t, save(t, &Timeline{}))
	page.Zoom(0.2, 0.8)
	if got := page.Pick(0.9); got != (viewtest.Moment{}) {
		t.Errorf("got %+v", got)
	}
	if faults := page.TakeFaults(); faults != nil {
		t.Errorf("faults: %q", faults)
	}
	viewtest.Eval[bool](page, `new Promise(done => {
		console.error("planted");
		setTimeout(() => { throw new Error("thrown"); });
		Object.assign(new Image(), {src: "absent.png", onerror: () => setTimeout(done, 100, true)});
	})`)
	wantText(t, strings.Join(page.TakeFaults(), "\n"), "planted", "thrown", "absent.png")
}

// Time and bytes for each allocation should be the same at both sizes.
func BenchmarkWriteHTML(b *testing.B) {
	for _, allocs := range []uint64{50_000, 500_000} {
		b.Run(fmt.Sprint(allocs), func(b *testing.B) {
			b.ReportAllocs()
			var out strings.Builder
			for b.Loop() {
				var timeline Timeline
				random := rand.New(rand.NewPCG(1, 2))
				timeline.Create(1, 1000*slotBytes)
				for id := range allocs {
					if id >= 1000 {
						timeline.Free(id - 1000)
					}
					timeline.Alloc(id, 1, int64(id%1000)*slotBytes, Request{Size: 1 + random.Int64N(slotBytes), Stream: "main", Label: "activations"})
				}
				out.Reset()
				if err := timeline.WriteHTML(&out); err != nil {
					b.Fatal(err)
				}
			}
			b.ReportMetric(float64(out.Len()), "page-bytes")
		})
	}
}

// BenchmarkBrowser reports the median time that the page takes to handle each gesture and paint
// its canvas, on 1,000 streams. Run it with -benchtime 1x.
func BenchmarkBrowser(b *testing.B) {
	gestures := map[string]string{
		"zoom":  `fire("wheel", {ctrlKey: true, deltaY: i % 20 < 10 ? -1 : 1})`,
		"hover": `fire("pointermove")`,
		"pick":  `fire("mousedown"), fire("mouseup")`,
	}
	for _, c := range []struct{ allocs, slots int }{{50_000, 3000}, {500_000, 3000}, {500_000, 400_000}} {
		b.Run(fmt.Sprintf("allocs=%d/slots=%d", c.allocs, c.slots), func(b *testing.B) {
			page := viewtest.Open(b, save(b, &newWorkload(c.allocs, c.slots, 1000).Timeline))
			b.ReportMetric(viewtest.Eval[float64](page, `performance.getEntriesByName("ready")[0].startTime`), "load-ms")
			b.ReportMetric(viewtest.Eval[float64](page, `performance.memory.usedJSHeapSize / 1e6`), "heap-MB")
			for name, gesture := range gestures {
				times := viewtest.Eval[[]float64](page, `(async () => {
					const over = document.querySelector(".u-over"), box = over.getBoundingClientRect(), times = [];
					for (let i = 0; i < 40; i++) {
						const fire = (type, more) => over.dispatchEvent(new WheelEvent(type,
							{clientX: box.x + 300 + 20 * i, clientY: box.y + 50, bubbles: true, ...more}));
						await new Promise(requestAnimationFrame);
						const start = performance.now();
						`+gesture+`;
						await null; // uPlot draws in a microtask
						await createImageBitmap(document.querySelector("#chart canvas")); // forces the paint
						times.push(performance.now() - start);
					}
					return times;
				})()`)
				slices.Sort(times)
				b.ReportMetric(times[len(times)/2], name+"-ms")
			}
			b.ReportMetric(0, "ns/op")
		})
	}
}

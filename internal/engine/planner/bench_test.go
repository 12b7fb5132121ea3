package planner

import (
	"cmp"
	"context"
	"slices"
	"testing"
)

// quadraticLargestFirst is the baseline: each item looks at all that are placed.
func quadraticLargestFirst(items []Item) []int64 {
	order := make([]int, len(items))
	for i := range order {
		order[i] = i
	}
	slices.SortStableFunc(order, func(a, b int) int { return cmp.Compare(items[b].Size, items[a].Size) })
	type placed struct{ lower, upper, from, to int64 }
	var all, near []placed
	offsets := make([]int64, len(items))
	for _, i := range order {
		it := items[i]
		near = near[:0]
		for _, p := range all {
			if p.lower < it.Upper && it.Lower < p.upper {
				near = append(near, p)
			}
		}
		slices.SortFunc(near, func(a, b placed) int { return cmp.Compare(a.from, b.from) })
		for _, p := range near {
			if p.from >= offsets[i]+it.Size {
				break
			}
			offsets[i] = max(offsets[i], p.to)
		}
		all = append(all, placed{it.Lower, it.Upper, offsets[i], offsets[i] + it.Size})
	}
	return offsets
}

// prolonged is a run that goes on several times as long: items that live for
// most of it, such as weights, stay throughout, and the others repeat.
func prolonged(items []Item, times int) []Item {
	length := slices.MaxFunc(items, func(a, b Item) int { return cmp.Compare(a.Upper, b.Upper) }).Upper
	var out []Item
	for k := range int64(times) {
		for _, it := range items {
			if it.Upper-it.Lower < length/10*9 {
				out = append(out, Item{it.Lower + k*length, it.Upper + k*length, it.Size})
			} else if k == 0 {
				out = append(out, Item{it.Lower, it.Upper + int64(times-1)*length, it.Size})
			}
		}
	}
	return out
}

func benchPack(b *testing.B, name string, items []Item, effort Effort) {
	b.Run(name, func(b *testing.B) {
		opts := deviceLimits
		opts.Effort = effort
		var p Packing
		for b.Loop() {
			var err error
			p, err = Pack(context.Background(), items, opts)
			if err != nil {
				b.Fatal(err)
			}
		}
		b.ReportMetric(100*(float64(p.Total)/float64(peakLive(items))-1), "%waste")
	})
}

func BenchmarkFirstPlan(b *testing.B) {
	items := readTrace(b, sharedFiles(b, "traces/llama-decode.csv.gz")[0])
	b.Run("quadratic", func(b *testing.B) {
		for b.Loop() {
			quadraticLargestFirst(items)
		}
	})
	benchPack(b, "once", items, Quick)
	benchPack(b, "repeated10", repeated(items, 10), Quick)
	benchPack(b, "prolonged10", prolonged(items, 10), Quick)
}

func BenchmarkShapes(b *testing.B) {
	const n = 100_000
	for _, shape := range []struct {
		name  string
		items []Item
	}{
		{"crowd", crowd(n)},
		{"nest", nest(n)},
		{"nests", repeated(nest(1000), n/1000)},
		{"scatteredShort", scattered(seeded(1), n, 100)},
		{"scatteredLong", scattered(seeded(1), n, n)},
	} {
		benchPack(b, shape.name+"/quick", shape.items, Quick)
		benchPack(b, shape.name+"/bounded", shape.items, Bounded)
	}
}

func BenchmarkTraces(b *testing.B) {
	for _, path := range sharedFiles(b, "traces/*.csv.gz") {
		benchPack(b, stem(path), readTrace(b, path), Bounded)
	}
}

func BenchmarkChallenging(b *testing.B) {
	for _, path := range sharedFiles(b, "plans/*.1048576.csv") {
		items := readProblem(b, path)
		b.Run(stem(path), func(b *testing.B) {
			for b.Loop() {
				if got, err := Fit(afterWork(ample), items, 1<<20); err != nil || got.Height > 1<<20 {
					b.Fatalf("height %d, error %v", got.Height, err)
				}
			}
		})
	}
}

package tarn_test

import "testing"

func TestWarmUpRunsUnlessItIsADryRun(t *testing.T) {
	onBoth(t, func(t *testing.T, p platform) {
		for _, dry := range []bool{false, true} {
			f := p.plain(t)
			s := f.stream("graph")
			in, out := f.filled(s, 4<<20, 1), f.filled(s, 4<<20, 2)
			forward := func() {
				temporary := f.alloc(s, in.Size())
				f.ok(s.Copy(temporary, in))
				f.ok(s.Copy(out, temporary))
				f.release(temporary)
			}
			f.ok(s.PrepareCapture())
			if dry {
				end := s.BeginDryRun()
				forward()
				end()
				f.holds(out, 2)
			} else {
				forward()
				f.holds(out, 1)
			}
			f.ok(s.BeginCapture())
			forward()
			g, err := s.EndCapture()
			f.ok(err)
			f.ok(s.Fill(in, 3))
			f.ok(s.Replay(g))
			f.holds(out, 3)
			f.ok(g.Release())
		}
	})
}

package tarn_test

import (
	"errors"
	"sync"
	"testing"
	"testing/synctest"

	"github.com/tarn/tarn"
	"github.com/tarn/tarn/actors"
	"github.com/tarn/tarn/device"
	"github.com/tarn/tarn/device/host"
)

// besideARequestUnderWay has one stream ask so many times for 8 MiB of its account's 10 MiB, and another ask for 4 MiB while
// the first is in the driver. It returns what the last request of each came to.
func besideARequestUnderWay(t *testing.T, times int, driverSays error) (large, small error) {
	synctest.Test(t, func(t *testing.T) {
		backend := &consulting{Backend: host.New(host.Options{})}
		f, err := startOn(t, backend, backend, tarn.Config{})
		f.ok(err)
		acme := f.account("acme", 10*MiB)
		answer := make(chan struct{})
		backend.ask = func(size int64) error {
			if size < 8*MiB {
				return nil
			}
			<-answer
			return driverSays
		}
		var asking sync.WaitGroup
		ask := func(size int64, times int, outcome *error) {
			s := f.streamOf(acme, 0).Window(tarn.Dedicated)
			asking.Go(func() {
				for range times {
					_, *outcome = s.Alloc(size)
				}
			})
			synctest.Wait()
		}
		ask(8*MiB, times, &large)
		_, tried := f.streamOf(acme, 0).TryAlloc(4 * MiB)
		ask(4*MiB, 1, &small)
		close(answer)
		asking.Wait()
		f.ok(acme.Close())
		if !atLimit(tried) {
			t.Errorf("a request that cannot wait got %v", tried)
		}
	})
	return large, small
}

func atLimit(err error) bool {
	_, full := errors.AsType[*tarn.AccountFullError](err)
	return full
}

func TestARequestUnderWayTakesItsAccountsRoomOnlyIfItIsServed(t *testing.T) {
	if large, small := besideARequestUnderWay(t, 1, nil); large != nil || !atLimit(small) {
		t.Errorf("with a driver that has room, the first got %v, and the second %v", large, small)
	}
	if large, small := besideARequestUnderWay(t, 1, device.ErrOutOfMemory); !errors.Is(large, tarn.ErrOutOfMemory) || small != nil {
		t.Errorf("with a driver that refuses the first, that got %v, and the second %v", large, small)
	}
}

func TestARequestThatIsRefusedAgainAndAgainDoesNotKeepAnotherWaiting(t *testing.T) {
	if large, small := besideARequestUnderWay(t, 2, device.ErrOutOfMemory); !atLimit(large) || small != nil {
		t.Errorf("the later request got %v, and the one that had waited %v", large, small)
	}
}

func TestARequestGetsTheRoomThatIsHeldBehindOneThatWaitsForIt(t *testing.T) {
	f := onHost.start(t, hardware{}, tarn.Config{Budget: 16 * MiB})
	acme := f.account("acme", 20*MiB)
	a, b := f.streamOf(acme, 0), f.streamOf(acme, 0)
	f.alloc(f.s.Window(tarn.Dedicated), 2*MiB)
	x := f.alloc(f.stream("owner").Window(tarn.Dedicated), 8*MiB)

	// The first request is charged, and then waits for a stream that it has to ask for room.
	leave := f.occupy(f.s)
	allocate := func(s *tarn.Stream, size int64) func() error {
		return func() error {
			got, err := s.Window(tarn.Dedicated).Alloc(size)
			if err != nil {
				return err
			}
			return got.Release()
		}
	}
	fits := concGo(allocate(a, 12*MiB))
	f.awaitParked(a)
	tooLarge := concGo(allocate(b, 15*MiB))
	f.awaitParked(b)
	f.svc.ActorSystem().Root.Send(b.PID(), actors.Fill{Buffer: x, Pattern: 1})
	f.release(x)
	f.ok(leave())
	f.is(<-tooLarge, tarn.ErrOutOfMemory)
	f.ok(<-fits)
}

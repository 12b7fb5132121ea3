//go:build !linux

package deviceactor

import "time"

func nap(d time.Duration) { time.Sleep(d) }

//go:build !linux

package actors

import "time"

func nap(d time.Duration) { time.Sleep(d) }

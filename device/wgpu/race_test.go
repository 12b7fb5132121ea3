//go:build race

package wgpu

// raceEnabled means that sync.Pool, which purego uses, drops objects at random.
const raceEnabled = true

package device_test

import (
	"testing"

	"github.com/tarn/tarn/device"
)

// silent declares nothing. No test calls the methods of Storage, so it can be nil.
type silent struct{ device.Storage }

type declaring struct {
	device.Storage
	lanes int
}

func (d *declaring) Abilities() device.Abilities {
	return device.Abilities{Backend: d, Lanes: d.lanes, ConcurrentCompile: true, Shared: func() bool { return true }}
}

type embedding struct{ *declaring }

type optingIn struct{ *declaring }

func (o *optingIn) Abilities() device.Abilities {
	abilities := o.declaring.Abilities()
	abilities.Backend = o
	return abilities
}

// selfNaming tries to opt in as a value, which cannot be compared if extra holds a slice.
type selfNaming struct {
	*declaring
	extra any
}

func (s selfNaming) Abilities() device.Abilities {
	abilities := s.declaring.Abilities()
	abilities.Backend = s
	return abilities
}

type withSlice struct {
	*declaring
	_ []int
}

func TestAbilitiesCountOnlyForTheBackendThatTheyName(t *testing.T) {
	inner := &declaring{lanes: 4}
	for name, c := range map[string]struct {
		backend            device.Storage
		lanes              int
		concurrent, shared bool
	}{
		"no declaration":                     {silent{}, 1, false, false},
		"its own declaration":                {inner, 4, true, true},
		"zero lanes":                         {&declaring{}, 1, true, true},
		"a wrapper that embeds":              {&embedding{inner}, 1, false, true},
		"a wrapper that hides":               {silent{inner}, 1, false, false},
		"a wrapper that opts in":             {&optingIn{inner}, 4, true, true},
		"a comparable value that opts in":    {selfNaming{inner, 1}, 4, true, true},
		"an uncomparable value that opts in": {selfNaming{inner, []int{}}, 1, false, true},
		"an uncomparable value that embeds":  {withSlice{declaring: inner}, 1, false, true},
	} {
		got := device.AbilitiesOf(c.backend)
		if got.Lanes != c.lanes || got.ConcurrentCompile != c.concurrent || (got.Shared != nil) != c.shared {
			t.Errorf("%s: got %+v", name, got)
		}
	}
}

func TestAbilitiesNameTheBackendThatWasAskedAbout(t *testing.T) {
	inner := &declaring{}
	for _, backend := range []device.Storage{inner, silent{}, &embedding{inner}, &optingIn{inner}} {
		if got := device.AbilitiesOf(backend).Backend; got != backend {
			t.Errorf("%T: got %T", backend, got)
		}
	}
}

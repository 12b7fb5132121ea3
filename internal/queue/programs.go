package queue

import (
	"fmt"
	"slices"

	"github.com/tarn/tarn/device"
	"github.com/tarn/tarn/internal/core"
)

// Compile fills in a program, with one user, or with the reason why it cannot be launched.
func (q *Queue) Compile(p *core.Program, source device.Source) {
	compute, ok := q.backend.(device.Compute)
	if !ok {
		p.Err = core.Errorf(device.ErrUnsupported, "%s runs no kernels", q.backend.Info().Name)
		return
	}
	id, params, err := compute.Compile(source)
	if err != nil {
		p.Err = q.refused(fmt.Errorf("tarn: kernel %q: %w", p.Name, err))
		return
	}
	p.ID, p.Params, p.Users = id, params, 1
	q.programs[p] = struct{}{}
}

// Use adds a user to a program, unless it has none left.
func (q *Queue) Use(p *core.Program) error {
	if p.Users == 0 {
		return p.Released()
	}
	p.Users++
	return nil
}

// Unuse takes a user from a program. With none left it is destroyed after its last launch.
func (q *Queue) Unuse(p *core.Program) {
	if p.Users--; p.Users == 0 && q.service.Err() == nil {
		q.unused = append(q.unused, p)
		q.destroyUnusedPrograms()
	}
}

func (q *Queue) destroyUnusedPrograms() {
	q.unused = slices.DeleteFunc(q.unused, func(p *core.Program) bool {
		if !q.Finished(p.LastUse) {
			return false
		}
		q.destroyProgram(p)
		return true
	})
}

func (q *Queue) destroyProgram(p *core.Program) {
	delete(q.programs, p)
	if compute, ok := q.backend.(device.Compute); ok {
		compute.DestroyKernel(p.ID)
	}
}

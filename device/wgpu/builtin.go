package wgpu

import (
	"github.com/tarn/tarn/device"
	"github.com/tarn/tarn/device/wgpu/internal/native"
)

// builtin is one of the backend's own kernels, bound for good to the one buffer that it works in.
type builtin struct {
	*kernel
	group native.Group
}

func (b *Backend) newBuiltin(source string, buf *buffer) (*builtin, error) {
	k, err := b.compilerOn(b.dev).compile(device.Source{WGSL: source}, allWritable)
	if err != nil {
		return nil, err
	}
	b.dev.Try()
	made := &builtin{k, b.dev.NewGroup(k.groups[0].layout, []native.GroupEntry{{Buffer: buf.handle, Size: buf.size}})}
	if err := b.catch(); err != nil {
		b.releaseBuiltin(made)
		return nil, err
	}
	return made, nil
}

func (b *Backend) run(k *builtin, workgroups int64) {
	pass := b.use(k.kernel)
	b.dev.SetGroup(pass, 0, k.group, nil)
	b.dev.Dispatch(pass, uint32(workgroups), 1, 1)
}

func (b *Backend) releaseBuiltin(k *builtin) {
	if k != nil {
		b.dev.ReleaseGroup(k.group)
		k.release(b.dev)
	}
}

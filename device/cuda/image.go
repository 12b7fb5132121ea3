package cuda

import (
	"bytes"
	"cmp"
	"debug/elf"
	"encoding/binary"
	"errors"
	"fmt"
	"strings"

	"github.com/tarn/tarn/device"
	"github.com/tarn/tarn/internal/cudadriver"
)

// load loads the first form of a kernel that suits the GPU. It needs the context.
func (b *Backend) load(source device.Source) (cudadriver.Module, error) {
	if strings.ContainsRune(source.PTX, 0) || strings.ContainsRune(source.CUDA, 0) {
		return 0, fmt.Errorf("%w: the source has a zero byte; a cubin belongs in Source.Cubin", device.ErrCompile)
	}
	var forms []func() (string, error)
	if len(source.Cubin) > 0 {
		if err := checkCubin(source.Cubin); err != nil {
			return 0, fmt.Errorf("%w: Source.Cubin is no whole cubin: %w", device.ErrCompile, err)
		}
		forms = append(forms, func() (string, error) { return string(source.Cubin), nil })
	}
	if source.PTX != "" {
		forms = append(forms, func() (string, error) { return source.PTX, nil })
	}
	if source.CUDA != "" {
		forms = append(forms, func() (string, error) { return b.compileC(source) })
	}
	// The driver calls a cubin from a newer toolkit invalid, and PTX for a newer GPU too, so any refusal leads to the next.
	var refusals []error
	for _, form := range forms {
		var module cudadriver.Module
		image, err := form()
		if err == nil {
			module, err = b.loadImage(image)
		}
		if !errors.Is(err, device.ErrCompile) && !errors.Is(err, device.ErrUnsupported) {
			return module, err
		}
		refusals = append(refusals, err)
	}
	return 0, errors.Join(refusals...)
}

func (b *Backend) loadImage(image string) (cudadriver.Module, error) {
	module, err := b.driver.LoadModule(image)
	switch code := cudadriver.CodeOf(err); {
	case err == nil || code == cudadriver.OutOfMemory || cudadriver.Fatal(err):
		return module, err
	case code == cudadriver.NoBinaryForGPU:
		return 0, fmt.Errorf("%w: the kernel has no code for sm_%d: %w", device.ErrUnsupported, b.gpu.Architecture, err)
	}
	return 0, fmt.Errorf("%w: %w", device.ErrCompile, err)
}

// checkCubin keeps the driver, which is told no length, from reading past the end of a truncated file. It reads the
// headers itself, because elf.NewFile refuses the version number that NVIDIA's tools write.
func checkCubin(cubin []byte) error {
	var header elf.Header64
	_, err := binary.Decode(cubin, binary.LittleEndian, &header)
	size := uint64(len(cubin))
	within := func(offset, length uint64) bool { return offset <= size && length <= size-offset }
	switch sections := uint64(header.Shnum) * uint64(binary.Size(elf.Section64{})); {
	case err != nil || !bytes.HasPrefix(cubin, []byte(elf.ELFMAG)):
		return errors.New("it has no ELF header")
	case elf.Machine(header.Machine) != elf.EM_CUDA:
		return fmt.Errorf("its code is for %v", elf.Machine(header.Machine))
	case !within(header.Shoff, sections) || !within(header.Phoff, uint64(header.Phnum)*uint64(header.Phentsize)):
		return fmt.Errorf("its tables end past its %d bytes", size)
	}
	sections := make([]elf.Section64, header.Shnum)
	_, err = binary.Decode(cubin[header.Shoff:], binary.LittleEndian, sections)
	for i, s := range sections {
		// Sections of other types, such as those that describe shared memory, may take no room in the file.
		kind := elf.SectionType(s.Type)
		if (kind == elf.SHT_PROGBITS || kind == elf.SHT_SYMTAB || kind == elf.SHT_STRTAB) && !within(s.Off, s.Size) {
			return fmt.Errorf("section %d ends past its %d bytes", i, size)
		}
	}
	return err
}

// compileC prefers PTX, which also runs on a GPU newer than NVRTC. A driver refuses the PTX of an NVRTC newer than
// itself, so that one is asked for machine code.
func (b *Backend) compileC(source device.Source) (image string, err error) {
	compiler, err := cudadriver.LoadCompiler()
	if err != nil {
		return "", fmt.Errorf("%w: CUDA C needs NVRTC, which PTX does not: %w", device.ErrUnsupported, err)
	}
	target := 0
	for _, architecture := range compiler.Architectures() {
		if int(architecture) <= b.gpu.Architecture {
			target = int(architecture)
		}
	}
	name := cmp.Or(source.Name, "kernel") + ".cu"
	switch {
	case target == 0:
		return "", fmt.Errorf("%w: NVRTC %v does not compile for sm_%d", device.ErrUnsupported, compiler.Version, b.gpu.Architecture)
	case compiler.Version > b.driver.Version:
		image, err = compiler.Cubin(name, source.CUDA, target)
	default:
		image, err = compiler.PTX(name, source.CUDA, target)
	}
	if err != nil {
		return "", fmt.Errorf("%w: %w", device.ErrCompile, err)
	}
	return image, nil
}

package main

import (
	"io/fs"
	"os"
	"path/filepath"
	"testing"

	"github.com/tarn/tarn/internal/testing/cudatest"
)

func TestCommittedPTXIsWhatItsSourceGives(t *testing.T) {
	const generatedBy = "12.9"
	compiler := cudatest.Compiler(t)
	if compiler.Version.String() != generatedBy {
		cudatest.Missing(t, "the PTX comes from NVRTC "+generatedBy+", and another gives other text")
	}
	sources := 0
	err := filepath.WalkDir("../../..", func(path string, _ fs.DirEntry, err error) error {
		if err != nil || filepath.Ext(path) != ".cu" {
			return err
		}
		sources++
		want, err := generate(compiler, path)
		if got, _ := os.ReadFile(outputOf(path)); err == nil && string(got) != want {
			t.Errorf("%s is stale: run go generate", outputOf(path))
		}
		return err
	})
	if err != nil || sources == 0 {
		t.Errorf("after %d sources: %v", sources, err)
	}
}

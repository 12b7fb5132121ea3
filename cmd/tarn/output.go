package main

import (
	"encoding/json"
	"fmt"
	"io"
	"os"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/mattn/go-isatty"
	"github.com/schollz/progressbar/v3"

	"github.com/tarn/tarn/internal/formats/units"
)

// writeJSON prints one object on one line.
func writeJSON[T any](w io.Writer, object T) error { return json.NewEncoder(w).Encode(object) }

// bytesText gives a size both for people and exactly.
func bytesText(bytes int64) string {
	if bytes < 1024 {
		return units.Format(bytes)
	}
	return fmt.Sprintf("%s (%s B)", units.Format(bytes), humanize.Comma(bytes))
}

// newProgress returns a bar that draws on w only if that is a terminal. Finish erases it.
func newProgress(w io.Writer, total int64, description string) *progressbar.ProgressBar {
	file, ok := w.(*os.File)
	return progressbar.NewOptions64(max(total, 1),
		progressbar.OptionSetVisibility(ok && (isatty.IsTerminal(file.Fd()) || isatty.IsCygwinTerminal(file.Fd()))),
		progressbar.OptionSetWriter(w),
		progressbar.OptionSetDescription(description),
		progressbar.OptionThrottle(100*time.Millisecond),
		progressbar.OptionClearOnFinish())
}

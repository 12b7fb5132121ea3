package table

import (
	"bufio"
	"bytes"
	"compress/gzip"
	"errors"
	"io"
)

// Browsers and web servers sometimes gzip a file that is gzipped already.
const maxGzipLayers = 2

// Source is the content of a file after decompression. Its errors, io.EOF aside, are *Error.
type Source struct {
	*bufio.Reader
}

// Open decompresses r if its content is gzip, and fails reads past limit expanded bytes.
func Open(r io.Reader, limit int64) (Source, error) {
	for layer := 0; ; layer++ {
		content := bufio.NewReaderSize(&guard{r: r, limit: limit}, 32<<10)
		head, _ := content.Peek(tarMarkAt + len(tarMark)) // guard repeats any error at the next read
		if !bytes.HasPrefix(head, []byte("\x1f\x8b")) {
			return Source{content}, refuseArchive(head)
		}
		if layer == maxGzipLayers {
			return Source{}, Errorf(0, ErrLimit, "gzipped more than %d times", maxGzipLayers)
		}
		expanded, err := gzip.NewReader(content)
		if err != nil {
			return Source{}, readError(err)
		}
		r = expanded
	}
}

// A tar archive's mark, which would otherwise pass for a title row.
const (
	tarMark   = "\x00ustar"
	tarMarkAt = 256
)

func refuseArchive(head []byte) error {
	if len(head) > tarMarkAt && string(head[tarMarkAt:]) == tarMark {
		return Errorf(0, ErrUnsupported, "a tar archive: unpack it")
	}
	switch string(head[:min(len(head), 4)]) {
	case "PK\x03\x04":
		return Errorf(0, ErrUnsupported, "a zip archive, workbook or torch.save file: unpack it, or save it as CSV")
	case "\xd0\xcf\x11\xe0":
		return Errorf(0, ErrUnsupported, "an Excel workbook: save it as CSV")
	case "\x28\xb5\x2f\xfd", "\xfd7zX", "BZh1", "BZh2", "BZh3", "BZh4", "BZh5", "BZh6", "BZh7", "BZh8", "BZh9":
		return Errorf(0, ErrUnsupported, "compressed with zstd, xz or bzip2: unpack it, or use gzip")
	}
	return nil
}

// guard bounds a reader, gives its errors our type and repeats the first of them for good.
type guard struct {
	r           io.Reader
	limit, read int64
	err         error
}

func (g *guard) Read(p []byte) (int, error) {
	if g.err != nil {
		return 0, g.err
	}
	n, err := g.r.Read(p)
	g.read += int64(n)
	switch {
	case g.read > g.limit:
		g.err = Errorf(0, ErrLimit, "the content is larger than %d MiB", g.limit>>20)
	case err == io.EOF:
		g.err = err
	case err != nil:
		g.err = readError(err)
	}
	return n, g.err
}

func readError(err error) *Error {
	if known, ok := errors.AsType[*Error](err); ok {
		return known
	}
	// Not wrapped: a failure that wraps io.EOF must not pass for the end of the file.
	if errors.Is(err, io.ErrUnexpectedEOF) || errors.Is(err, io.EOF) {
		return &Error{Cause: ErrCutOff, Detail: "the data ends early"}
	}
	return &Error{Cause: ErrUnreadable, Detail: err.Error(), Err: err}
}

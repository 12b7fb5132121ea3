package main

import (
	"errors"
	"io"
	"os"
	"slices"

	"github.com/tarn/tarn"
)

// recording is a file, and the method of the service that writes it.
type recording struct {
	file   *os.File
	record func(*tarn.Service, io.Writer) (stop func() error, err error)
}

type recordings []recording

// createRecordings creates the files that the options ask for.
func createRecordings(o options) (all recordings, err error) {
	if o.view != "" {
		err = all.add(o.view, (*tarn.Service).RecordView)
	}
	if o.timeline != "" && err == nil {
		err = all.add(o.timeline, (*tarn.Service).RecordTimeline)
	}
	if err != nil {
		return nil, errors.Join(err, all.close())
	}
	return all, nil
}

func (all *recordings) add(path string, record func(*tarn.Service, io.Writer) (func() error, error)) error {
	if info, err := os.Stat(path); err == nil && slices.ContainsFunc(*all, func(r recording) bool { return r.writesTo(info) }) {
		return errors.New("--view and --timeline need different files")
	}
	file, err := os.Create(path)
	if err == nil {
		*all = append(*all, recording{file, record})
	}
	return err
}

func (r recording) writesTo(file os.FileInfo) bool {
	own, err := r.file.Stat()
	return err == nil && own.Mode().IsRegular() && os.SameFile(own, file)
}

func (all *recordings) close() (err error) {
	for _, r := range *all {
		err = errors.Join(err, r.file.Close())
	}
	return err
}

package main

import (
	"context"
	"errors"
	"hash/fnv"

	"github.com/tarn/tarn"
)

// cache is a conversation's state in device memory, on a stream of its own. After an error it can only be closed.
type cache struct {
	stream *tarn.Stream
	attend *tarn.Kernel
	// Row i+1 of rows is the state after tokens[i].
	rows   tarn.Buffer
	tokens []uint32
	// applied counts the launches.
	applied uint32
}

func openCache(svc *tarn.Service, attend *tarn.Kernel, name string) (*cache, error) {
	stream, err := svc.NewStream(name)
	if err != nil {
		return nil, err
	}
	rows, err := stream.Alloc(rowSize, tarn.Label("cache"), tarn.Zeroed())
	if err != nil {
		return nil, errors.Join(err, stream.Close())
	}
	return &cache{stream: stream, attend: attend, rows: rows}, nil
}

// digestAfter hashes the state after a transcript. It computes only the rows that it lacks, so one rule covers a new
// turn, a repeated or late one, an edited transcript, and a conversation whose earlier node has died.
func (c *cache) digestAfter(ctx context.Context, transcript []uint32) (uint64, error) {
	known := 0
	for known < min(len(c.tokens), len(transcript)) && c.tokens[known] == transcript[known] {
		known++
	}
	if known < len(transcript) {
		c.tokens = c.tokens[:known]
		if err := c.extend(transcript[known:]); err != nil {
			return 0, err
		}
	}
	last, err := c.row(len(transcript))
	if err != nil {
		return 0, err
	}
	hash := fnv.New64a()
	err = c.stream.ReadTo(ctx, hash, last)
	return hash.Sum64(), err
}

func (c *cache) extend(tokens []uint32) error {
	resized, err := c.stream.Resize(c.rows, int64(1+len(c.tokens)+len(tokens))*rowSize)
	if err != nil {
		return err
	}
	c.rows = resized
	for _, token := range tokens {
		filled := 1 + len(c.tokens)
		last, errLast := c.row(filled - 1)
		recalled, errRecalled := c.row(int(token % uint32(filled)))
		next, errNext := c.row(filled)
		if err := errors.Join(errLast, errRecalled, errNext); err != nil {
			return err
		}
		err := c.stream.Launch(c.attend, tarn.Grid{X: rowWords / workgroup},
			tarn.In(last), tarn.In(recalled), tarn.Out(next), tarn.Uniform(token))
		if err != nil {
			return err
		}
		c.tokens = append(c.tokens, token)
		c.applied++
	}
	return nil
}

func (c *cache) row(i int) (tarn.Buffer, error) { return c.rows.Slice(int64(i)*rowSize, rowSize) }

func (c *cache) close() error { return errors.Join(c.rows.Release(), c.stream.Close()) }

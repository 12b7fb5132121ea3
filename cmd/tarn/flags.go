package main

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/tarn/tarn/internal/formats/units"
)

// size is a flag that takes a positive number of bytes. It is 0 until it is set.
type size int64

func (s *size) Type() string   { return "size" }
func (s *size) String() string { return strconv.FormatInt(int64(*s), 10) }

func (s *size) Set(text string) error {
	bytes, err := units.Parse(text)
	if err != nil {
		return err
	}
	if bytes == 0 {
		return errors.New("it must be at least 1 byte")
	}
	*s = size(bytes)
	return nil
}

// choice is a flag that takes one of a few words.
type choice struct {
	value string
	words []string
	// orAddress lets it take a server's address too.
	orAddress bool
}

// oneOf returns a choice whose default is the first word.
func oneOf(words ...string) choice { return choice{value: words[0], words: words} }

// deviceOf is oneOf for a flag that also takes a server's address.
func deviceOf(words ...string) choice { return choice{words[0], words, true} }

func isAddress(text string) bool { return strings.Contains(text, ":") }

func (c *choice) options() []string {
	if c.orAddress {
		return append(slices.Clone(c.words), "ADDRESS")
	}
	return c.words
}

func (c *choice) Type() string   { return strings.Join(c.options(), "|") }
func (c *choice) String() string { return c.value }

func (c *choice) Set(text string) error {
	if !slices.Contains(c.words, text) && (!c.orAddress || !isAddress(text)) {
		return fmt.Errorf("choose one of %s", strings.Join(c.options(), ", "))
	}
	c.value = text
	return nil
}

// oneFile accepts exactly one argument, and says what it is for.
func oneFile(what string) cobra.PositionalArgs {
	return func(_ *cobra.Command, args []string) error {
		if len(args) != 1 {
			return fmt.Errorf("expected one %s file, or - for standard input, but got %d arguments", what, len(args))
		}
		return nil
	}
}

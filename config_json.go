package tarn

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"

	"github.com/tarn/tarn/dynamic"
	"github.com/tarn/tarn/internal/core"
	"github.com/tarn/tarn/internal/formats/text"
	"github.com/tarn/tarn/internal/formats/units"
)

const maxConfigFile = 1 << 20

var (
	presetNames = map[string]dynamic.Preset{
		"adaptive": dynamic.Adaptive, "largest": dynamic.Largest,
		"exclusive": dynamic.ExclusiveClasses, "sub-slices": dynamic.SubSlices,
	}
	kindNames        = map[string]dynamic.Kind{"sliced": dynamic.Sliced, "exclusive": dynamic.Exclusive, "direct": dynamic.Direct}
	persistenceNames = map[string]Persistence{
		"enabled": PersistenceEnabled, "size-match": PersistenceSizeMatch,
		"disabled": PersistenceDisabled, "enforced": PersistenceEnforced,
	}
)

// ReadConfig reads a budget, a layout and the other memory settings from JSON of up to 1 MiB:
//
//	{"budget": "2GiB", "spill_budget": "8GiB", "persistence": "size-match", "no_relocation": false,
//	 "layout": {"pools": [{"kind": "sliced", "page_size": "64MiB", "cap": "1GiB"}, {"kind": "direct"}]}}
//
// An unknown or repeated key is refused by name, with [ErrInvalid]. [Open] checks the layout against the device.
func ReadConfig(r io.Reader) (Config, error) {
	data, err := text.ReadAll(r, maxConfigFile)
	if errors.Is(err, text.ErrTooLong) {
		return Config{}, core.Errorf(ErrLimit, "the configuration is longer than %d bytes", maxConfigFile)
	}
	if err != nil {
		return Config{}, fmt.Errorf("tarn: cannot read the configuration: %w", err)
	}
	var config Config
	err = text.ExplainJSON(data, json.Unmarshal(data, new(json.RawMessage)))
	if err == nil {
		err = readObject(data, fields{
			"budget":        readSize(&config.Budget),
			"spill_budget":  readSize(&config.SpillBudget),
			"persistence":   readName(&config.Persistence, persistenceNames),
			"no_relocation": readBool(&config.NoRelocation),
			"layout":        func(v []byte) error { return readLayout(v, &config.Layout) },
		})
	}
	if err != nil {
		return Config{}, core.Errorf(ErrInvalid, "configuration: %w", err)
	}
	return config, nil
}

func readLayout(data []byte, layout *Layout) error {
	return readObject(data, fields{
		"preset": readName(&layout.Preset, presetNames),
		"pools": func(v []byte) error {
			var list []json.RawMessage
			if json.Unmarshal(v, &list) != nil || list == nil {
				return errors.New("expected a list")
			}
			layout.Pools = make([]dynamic.Pool, len(list))
			for i, item := range list {
				p := &layout.Pools[i]
				if err := readObject(item, fields{
					"kind": readName(&p.Kind, kindNames), "page_size": readSize(&p.PageSize),
					"max_alloc": readSize(&p.MaxAlloc), "cap": readSize(&p.Cap),
				}); err != nil {
					return fmt.Errorf("pool %d: %w", i+1, err)
				}
			}
			return nil
		},
	})
}

// fields has a reader for each key of an object.
type fields map[string]func(value []byte) error

// readObject walks well-formed JSON key by key, since decoding into a struct would let a repeated key pass.
func readObject(data []byte, known fields) error {
	decoder := json.NewDecoder(bytes.NewReader(data))
	if open, err := decoder.Token(); err != nil || open != json.Delim('{') {
		return errors.New("expected an object")
	}
	seen := map[string]bool{}
	for decoder.More() {
		token, err := decoder.Token()
		var value json.RawMessage
		err = errors.Join(err, decoder.Decode(&value))
		if err != nil {
			return err
		}
		key, _ := token.(string)
		switch {
		case known[key] == nil:
			return fmt.Errorf("unknown key %q; the keys are %s", key, choices(known))
		case seen[key]:
			return fmt.Errorf("key %q appears twice", key)
		}
		seen[key] = true
		if err := known[key](value); err != nil {
			return fmt.Errorf("%s: %w", key, err)
		}
	}
	return nil
}

func choices[M ~map[string]V, V any](names M) string {
	return strings.Join(slices.Sorted(maps.Keys(names)), ", ")
}

func readName[T ~uint8](into *T, names map[string]T) func([]byte) error {
	return func(value []byte) error {
		var name string
		err := json.Unmarshal(value, &name)
		known, ok := names[name]
		if err != nil || !ok {
			return fmt.Errorf("%.40s is not one of %s", value, choices(names))
		}
		*into = known
		return nil
	}
}

func readBool(into *bool) func([]byte) error {
	return func(value []byte) error {
		*into = string(value) == "true"
		if !*into && string(value) != "false" {
			return errors.New("expected true or false")
		}
		return nil
	}
}

func readSize(into *int64) func([]byte) error {
	return func(value []byte) (err error) {
		size := string(value)
		_ = json.Unmarshal(value, &size) // anything but a string stays as it was written
		*into, err = units.Parse(strings.ReplaceAll(size, "\u00a0", " "))
		return err
	}
}

package core

import (
	"fmt"
	"strconv"
)

// Label returns the allocation's label, or "" if the handle is not valid.
func (b Buffer) Label() string {
	label, _ := b.label()
	return label
}

func (b Buffer) label() (string, error) {
	a, err := b.hold()
	if err != nil {
		return "", err
	}
	defer a.Drop()
	// A capture labels an allocation anew once its own hold is the last. If b is still valid under this hold, that has
	// not begun, and cannot.
	if err := b.check(); err != nil {
		return "", err
	}
	return a.Label, nil
}

// String describes any handle.
func (b Buffer) String() string {
	if b == (Buffer{}) {
		return "zero Buffer"
	}
	text, size := "buffer", Count(b.size, "byte")
	switch label, err := b.label(); {
	case IsPlaceholder(b):
		text = fmt.Sprintf("the buffer of request %d", MakerOf(b))
		if b.gen&isView == 0 {
			return text
		}
	case err != nil:
		text = "released buffer"
	case label != "":
		text += " " + strconv.Quote(label)
	}
	if b.gen&isView != 0 || b.offset != 0 {
		return fmt.Sprintf("%s at offset %d of %s", size, b.offset, text)
	}
	return text + " of " + size
}

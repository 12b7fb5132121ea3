package native

import (
	"strings"
	"sync"
	"sync/atomic"
)

// Error is an error that the library reported.
type Error struct{ Message string }

func (e *Error) Error() string { return e.Message }

// OutOfMemory goes by the text, because the library reports most such errors as failed validation.
func (e *Error) OutOfMemory() bool {
	return e.hasCause("Not enough memory left") || e.Message == outOfMemory
}

func (e *Error) lost() bool { return e.hasCause("Parent device is lost") }

// hasCause matches only the start of the innermost cause, since other lines can quote a user's text.
func (e *Error) hasCause(text string) bool {
	return strings.HasPrefix(strings.TrimSpace(e.Message[strings.LastIndexByte(e.Message, '\n')+1:]), text)
}

const outOfMemory = "out of memory"

func newError(message stringView) *Error {
	text := strings.TrimPrefix(message.String(), "Validation Error\n\nCaused by:\n")
	return &Error{Message: strings.TrimSpace(text)}
}

func errorOfKind(kind uintptr, message stringView) *Error {
	if uint32(kind) == errorOutOfMemory {
		return &Error{Message: outOfMemory}
	}
	return newError(message)
}

// inbox receives a device's callbacks.
type inbox struct {
	// These are written during the call that asks for them, on its goroutine.
	device uintptr
	err    *Error

	// These may be written by any thread that polls the device.
	lost atomic.Bool
	done atomic.Uint64
	// uncaptured takes the errors of every thread that is not in errorSlots.
	uncaptured errorSlot

	// mu guards the fields below. It is never held across a call to the library.
	mu         sync.Mutex
	errorSlots map[threadID]*errorSlot
	maps       map[Buffer]mapRequest // until their answers are taken
}

type mapRequest struct {
	answered bool
	err      *Error
	token    uint64 // for done, or 0
}

// finish raises done. Two polling threads can deliver tokens out of order.
func (in *inbox) finish(token uint64) {
	for old := in.done.Load(); old < token && !in.done.CompareAndSwap(old, token); {
		old = in.done.Load()
	}
}

func (in *inbox) askMap(b Buffer) {
	in.mu.Lock()
	defer in.mu.Unlock()
	if in.maps == nil {
		in.maps = map[Buffer]mapRequest{}
	}
	in.maps[b] = mapRequest{}
}

// attach gives a request a token, unless it has its answer.
func (in *inbox) attach(b Buffer, token uint64) bool {
	in.mu.Lock()
	defer in.mu.Unlock()
	if in.maps[b].answered {
		return false
	}
	in.maps[b] = mapRequest{token: token}
	return true
}

func (in *inbox) answerMap(b Buffer, err *Error) {
	in.mu.Lock()
	defer in.mu.Unlock()
	if request, asked := in.maps[b]; asked {
		in.maps[b] = mapRequest{answered: true, err: err}
		in.finish(request.token)
	}
}

// takeMap ends a request if it has its answer, or in any case if it is being canceled.
func (in *inbox) takeMap(b Buffer, cancel bool) (answered bool, _ error) {
	in.mu.Lock()
	defer in.mu.Unlock()
	request := in.maps[b]
	if request.answered || cancel {
		delete(in.maps, b)
	}
	if request.err != nil {
		return true, request.err
	}
	return request.answered, nil
}

// inboxes gives callbacks their inbox by number, so that the library keeps no Go pointer and a callback that comes
// after Release finds nothing.
var inboxes struct {
	sync.RWMutex
	byID map[uintptr]*inbox
	last uintptr
}

func addInbox(in *inbox) uintptr {
	inboxes.Lock()
	defer inboxes.Unlock()
	if inboxes.byID == nil {
		inboxes.byID = map[uintptr]*inbox{}
	}
	inboxes.last++
	inboxes.byID[inboxes.last] = in
	return inboxes.last
}

func removeInbox(id uintptr) {
	inboxes.Lock()
	defer inboxes.Unlock()
	delete(inboxes.byID, id)
}

func findInbox(id uintptr) *inbox {
	inboxes.RLock()
	defer inboxes.RUnlock()
	if in := inboxes.byID[id]; in != nil {
		return in
	}
	return new(inbox)
}

type callbackSet struct{ device, lost, uncaptured, scope, done, mapped uintptr }

// callbacks are made once, because purego has few and never frees one.
// An enum fills only the low half of its register, hence the conversions to uint32.
var callbacks = sync.OnceValue(func() *callbackSet {
	return &callbackSet{
		device: newCallback2(func(status, device uintptr, message stringView, id uintptr) {
			if in := findInbox(id); uint32(status) == statusSuccess {
				in.device = device
			} else {
				in.err = newError(message)
			}
		}),
		lost: newCallback2(func(_, _ uintptr, _ stringView, id uintptr) { findInbox(id).lost.Store(true) }),
		// Without a handler the library aborts on any error outside a scope.
		uncaptured: newCallback2(func(_, kind uintptr, message stringView, id uintptr) {
			in, err := findInbox(id), errorOfKind(kind, message)
			in.errorSlotOf(currentThread()).CompareAndSwap(nil, err)
			if err.lost() {
				in.lost.Store(true)
			}
		}),
		scope: newCallback2(func(_, kind uintptr, message stringView, id uintptr) {
			if uint32(kind) != errorNone {
				findInbox(id).err = errorOfKind(kind, message)
			}
		}),
		done: newPlainCallback(func(_, id, token uintptr) { findInbox(id).finish(uint64(token)) }),
		mapped: newCallback1(func(status uintptr, message stringView, id, buffer uintptr) {
			var err *Error
			if uint32(status) != statusSuccess {
				err = newError(message)
			}
			findInbox(id).answerMap(Buffer(buffer), err)
		}),
	}
})

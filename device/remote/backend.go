package remote

import (
	"errors"
	"fmt"
	"sync"

	"google.golang.org/grpc"

	"github.com/tarn/tarn/device"
	"github.com/tarn/tarn/internal/wire"
)

// Backend is a session with a server. If the server stops, dies, or is silent for 25 s, the device is lost.
//
// One goroutine encodes and sends what the methods have queued (send.go), and another takes in the replies (receive.go).
type Backend struct {
	info    device.Info
	welcome *wire.Welcome
	address string

	call       grpc.ClientStream
	disconnect func()
	running    sync.WaitGroup
	// ended is closed when the device is lost or closed, which err then says.
	ended chan struct{}
	// Each of these holds one signal.
	queued, progress, freed chan struct{}
	wanted                  chan func()

	// mu guards the rest.
	mu     sync.Mutex
	err    error
	unsent unsent
	// awaited has a function for each request that has been sent and not answered. The receiver calls it.
	awaited map[uint64]func(*wire.Reply) error
	lanes   []lane
	// local has the buffers that are kept in this process.
	local     map[device.Buffer]*localBuffer
	lastLocal device.Buffer
}

// isLocal marks the numbers of local buffers. A Main buffer has the server's number.
const isLocal device.Buffer = 1 << 63

// localBuffer is staging or uniform memory. The bytes of a write, a read or a uniform travel with their command.
type localBuffer struct {
	kind  device.Kind
	bytes []byte
	// The sender sets these, for a Uniform buffer that has to have a copy on the server. See uniform.go.
	copyOnServer uint64
	onServer     []bool
}

func start(address string, call grpc.ClientStream, welcome *wire.Welcome, disconnect func()) *Backend {
	b := &Backend{
		info:    device.Info{Name: fmt.Sprintf("remote: %s, at %s", welcome.GetDevice(), address), Limits: welcome.GetLimits().Decode()},
		welcome: welcome, address: address, call: call, disconnect: disconnect, ended: make(chan struct{}),
		queued: make(chan struct{}, 1), progress: make(chan struct{}, 1), freed: make(chan struct{}, 1), wanted: make(chan func(), 1),
		awaited: map[uint64]func(*wire.Reply) error{}, lanes: make([]lane, welcome.GetLanes()),
		local: map[device.Buffer]*localBuffer{}, lastLocal: isLocal,
	}
	b.running.Go((&sender{Backend: b}).run)
	b.running.Go(b.receiveAll)
	return b
}

func signal(c chan<- struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}

// Info has the limits of the server's device.
func (b *Backend) Info() device.Info { return b.info }

// Abilities has the server's lanes, and timing if its device has that.
func (b *Backend) Abilities() device.Abilities {
	w := b.welcome
	return device.Abilities{
		Backend: b, Lanes: int(w.GetLanes()), HighLanes: int(w.GetHighLanes()), LowLanes: int(w.GetLowLanes()), Timing: w.GetTiming(),
		ConcurrentCompile: true, ConcurrentCreate: true, QuickCalls: true, Peers: device.Peers{Wanted: b.wanted, Freed: b.freed},
	}
}

// Progress makes the backend a [device.Signaler].
func (b *Backend) Progress() <-chan struct{} { return b.progress }

// Create asks the server for a Main buffer, which may take a second if other clients have to give memory back.
func (b *Backend) Create(kind device.Kind, size int64) (device.Buffer, error) {
	if kind != device.Main {
		made := &localBuffer{kind: kind, bytes: make([]byte, size)}
		b.mu.Lock()
		defer b.mu.Unlock()
		b.lastLocal++
		b.local[b.lastLocal] = made
		return b.lastLocal, nil
	}
	if most := b.info.Limits.MaxBuffer; size > most {
		return 0, fmt.Errorf("remote: %w: a buffer of %d bytes is above its %d", device.ErrUnsupported, size, most)
	}
	number, err := b.created(b.ask(createRequest(size)))
	return device.Buffer(number), err
}

func createRequest(size int64) *wire.Request {
	return &wire.Request{Body: &wire.Request_Create{Create: &wire.Create{Size: size}}}
}

func (b *Backend) created(reply *wire.Reply, err error) (uint64, error) {
	number := reply.GetCreated().GetBuffer()
	if err == nil && (number == 0 || device.Buffer(number) >= isLocal) {
		return 0, b.lose(fmt.Errorf("it called a new buffer %d", number))
	}
	return number, err
}

// Destroy does not wait for the server.
func (b *Backend) Destroy(buffer device.Buffer) {
	number := uint64(buffer)
	if buffer >= isLocal {
		b.mu.Lock()
		if found := b.local[buffer]; found != nil {
			number = found.copyOnServer
		}
		delete(b.local, buffer)
		b.mu.Unlock()
	}
	if number != 0 {
		b.tell(&wire.Request{Body: &wire.Request_Destroy{Destroy: &wire.Destroy{Buffer: number}}})
	}
}

// Map returns memory of this process.
func (b *Backend) Map(buffer device.Buffer) ([]byte, error) {
	found := b.findLocal(buffer)
	if found == nil {
		return nil, fmt.Errorf("remote: buffer %d cannot be mapped", buffer)
	}
	return found.bytes, nil
}

// findLocal returns nil for a Main buffer.
func (b *Backend) findLocal(buffer device.Buffer) *localBuffer {
	if buffer < isLocal {
		return nil
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.local[buffer]
}

// Compile sends the server all the forms of a kernel but its Go function.
func (b *Backend) Compile(source device.Source) (device.Kernel, []device.Param, error) {
	request := wire.EncodeSource(source)
	if err := wire.CheckSource(request); err != nil {
		return 0, nil, err
	}
	reply, err := b.ask(&wire.Request{Body: &wire.Request_Compile{Compile: request}})
	if errors.Is(err, device.ErrUnsupported) && source.Host != nil {
		err = fmt.Errorf("%w; the kernel's Go function cannot travel to a server", err)
	}
	if err != nil {
		return 0, nil, err
	}
	compiled := reply.GetCompiled()
	params, err := wire.DecodeParams(compiled.GetParams())
	if err != nil || compiled.GetKernel() == 0 {
		return 0, nil, b.lose(errors.Join(errors.New("it described a kernel wrongly"), err))
	}
	if params == nil && !compiled.GetParamsUnknown() {
		params = []device.Param{}
	}
	return device.Kernel(compiled.GetKernel()), params, nil
}

// DestroyKernel does not wait for the server.
func (b *Backend) DestroyKernel(kernel device.Kernel) {
	b.tell(&wire.Request{Body: &wire.Request_DestroyKernel{DestroyKernel: &wire.DestroyKernel{Kernel: uint64(kernel)}}})
}

// Submit only queues the batch, so every failure comes from a poll.
func (b *Backend) Submit(submitted device.Batch) ([]device.Failure, error) {
	queued := &batch{Batch: submitted}
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.err != nil {
		return nil, b.err
	}
	l := &b.lanes[submitted.Lane]
	l.batches = append(l.batches, queued)
	b.unsent.batches = append(b.unsent.batches, queued)
	signal(b.queued)
	return nil, nil
}

// Poll is PollLane for lane 0.
func (b *Backend) Poll() (device.Fence, []device.Failure, error) { return b.PollLane(0) }

// PollLane makes the backend a [device.LanePoller].
func (b *Backend) PollLane(index int) (device.Fence, []device.Failure, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	l := &b.lanes[index]
	failures := l.failures
	l.failures = nil
	// What a server finished before it stopped is still good, and its readers must get it.
	if len(l.batches) == 0 && l.finished > l.reported {
		l.reported = l.finished
		return l.finished, failures, nil
	}
	l.reported = l.finished
	return l.finished, failures, b.err
}

// Close returns when the server has finished the work and taken the memory back, or is lost.
func (b *Backend) Close() error {
	b.queue(func(u *unsent) { u.closing = true })
	<-b.ended
	b.running.Wait()
	return nil
}

// lose ends the session, unless it has ended, and returns the error that every call gets from then on.
func (b *Backend) lose(cause error) error {
	b.mu.Lock()
	first := b.err == nil
	if first {
		b.err = fmt.Errorf("remote: %w: the session with %s has ended: %w", device.ErrLost, b.address, cause)
	}
	err := b.err
	b.mu.Unlock()
	if first {
		b.disconnect()
		close(b.ended)
		signal(b.progress)
	}
	return err
}

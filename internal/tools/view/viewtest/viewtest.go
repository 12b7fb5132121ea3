// Package viewtest drives a page of package view in headless Chromium, with a real mouse, keyboard and touch screen.
package viewtest

import (
	"context"
	"fmt"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/chromedp/cdproto/log"
	"github.com/chromedp/cdproto/network"
	"github.com/chromedp/cdproto/runtime"
	"github.com/chromedp/chromedp"
)

// Page is a loaded page. Its methods fail the test on any error.
type Page struct {
	t   testing.TB
	ctx context.Context

	mu     sync.Mutex
	faults []string
}

// Open loads an HTML file and waits for its charts. When the test ends, it fails if the page wrote
// to the console, threw or asked for any other resource. Without Chromium the test is skipped,
// unless TARN_REQUIRE_CHROMIUM is 1.
func Open(t testing.TB, path string) *Page {
	t.Helper()
	options := append(chromedp.DefaultExecAllocatorOptions[:], chromedp.ExecPath(findChromium(t)),
		chromedp.DisableGPU, chromedp.Flag("disable-quic", true), chromedp.Flag("disable-component-update", true))
	if os.Geteuid() == 0 {
		options = append(options, chromedp.NoSandbox) // Chromium refuses to start as root otherwise
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(t.Context()), 3*time.Minute)
	t.Cleanup(cancel)
	ctx, cancel = chromedp.NewExecAllocator(ctx, options...)
	t.Cleanup(cancel)
	ctx, cancel = chromedp.NewContext(ctx)
	t.Cleanup(cancel)

	p := &Page{t: t, ctx: ctx}
	p.check(chromedp.Listen(ctx, p.watch))
	t.Cleanup(func() {
		for _, fault := range p.TakeFaults() {
			t.Errorf("the page %s", fault)
		}
	})
	p.check(chromedp.Do(ctx, chromedp.EmulateViewport(1360, 1100)))
	p.Visit(path)
	return p
}

// Visit loads another file, which is much quicker than starting another browser.
func (p *Page) Visit(path string) {
	p.t.Helper()
	absolute, err := filepath.Abs(path)
	p.check(err)
	address := url.URL{Scheme: "file", Path: "/" + strings.TrimPrefix(filepath.ToSlash(absolute), "/")}
	p.load(chromedp.Navigate(address.String()))
}

// Reload loads the page again.
func (p *Page) Reload() {
	p.t.Helper()
	p.load(chromedp.Reload())
}

func (p *Page) load(action chromedp.Action[chromedp.Void]) {
	p.t.Helper()
	// The old page first writes its view to its address. Timers fire in order, so this waits for that.
	Eval[bool](p, `new Promise(done => setTimeout(done, document.body?.dataset.state ? SAVE_DELAY : 0, true))`)
	p.do(action)
	// chromedp.Poll would now and then run in the old page's context.
	if state := Eval[string](p, `new Promise(function poll(done) {
		document.body.dataset.state ? done(document.body.dataset.state) : setTimeout(poll, 10, done);
	})`); state != "ready" {
		p.t.Fatalf("the page is %s: %s", state, p.Text("#notes"))
	}
	p.do()
}

func findChromium(t testing.TB) string {
	t.Helper()
	for _, name := range []string{"chromium", "chromium-browser", "google-chrome", "chrome"} {
		if path, err := exec.LookPath(name); err == nil {
			return path
		}
	}
	if os.Getenv("TARN_REQUIRE_CHROMIUM") == "1" {
		t.Fatal("Chromium is required, and is not on PATH")
	}
	t.Skip("Chromium is not on PATH")
	return ""
}

func (p *Page) watch(event any) {
	p.mu.Lock()
	defer p.mu.Unlock()
	switch e := event.(type) {
	case *network.EventRequestWillBeSent:
		own := e.Type == network.ResourceTypeDocument && strings.HasPrefix(e.Request.URL, "file:")
		if !own && !strings.HasPrefix(e.Request.URL, "data:") {
			p.faults = append(p.faults, "requested "+e.Request.URL)
		}
	case *runtime.EventExceptionThrown:
		p.faults = append(p.faults, "threw "+describe(e.ExceptionDetails.Exception))
	case *runtime.EventConsoleAPICalled:
		p.faults = append(p.faults, "logged "+describe(e.Args...))
	case *log.EventEntryAdded:
		if e.Entry.Level == "error" {
			p.faults = append(p.faults, "caused the error "+e.Entry.Text)
		}
	}
}

func describe(objects ...*runtime.RemoteObject) string {
	var out strings.Builder
	for _, object := range objects {
		if object != nil {
			fmt.Fprintf(&out, "%s%s ", object.Description, string(object.Value))
		}
	}
	return out.String()
}

// TakeFaults returns and forgets what would fail the test at its end.
func (p *Page) TakeFaults() []string {
	p.mu.Lock()
	defer p.mu.Unlock()
	faults := p.faults
	p.faults = nil
	return faults
}

func (p *Page) check(err error) {
	p.t.Helper()
	if err != nil {
		p.t.Fatal(err)
	}
}

// do runs actions and waits until their effects are drawn.
func (p *Page) do(actions ...chromedp.Action[chromedp.Void]) {
	p.t.Helper()
	p.check(chromedp.Do(p.ctx, actions...))
	Eval[bool](p, `new Promise(done => requestAnimationFrame(() => requestAnimationFrame(() => done(true))))`)
}

// Eval returns the value of a JavaScript expression, or of the promise that it gives.
func Eval[T any](p *Page, expression string) T {
	p.t.Helper()
	result, err := chromedp.Run(p.ctx, chromedp.Evaluate[T](expression, chromedp.EvalAwaitPromise))
	p.check(err)
	return result
}

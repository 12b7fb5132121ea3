package viewtest

import (
	"fmt"

	"github.com/chromedp/cdproto/input"
	"github.com/chromedp/chromedp"
)

// DoubleClick clicks an element twice, at fractions of its width and height.
func (p *Page) DoubleClick(selector string, across, down float64) {
	p.t.Helper()
	x, y := p.point(selector, across, down)
	p.do(chromedp.MouseEvent(input.DispatchMouseEventTypeMouseMoved, x, y), chromedp.MouseClickXY(x, y), chromedp.MouseClickXY(x, y, chromedp.ClickCount(2)))
}

// Press types keys, which package kb names.
func (p *Page) Press(keys string, modifiers ...chromedp.Modifier) {
	p.t.Helper()
	p.do(chromedp.KeyEvent(keys, chromedp.KeyModifiers(modifiers...)))
}

// TabTo presses Tab until the focus is on an element that matches a selector.
func (p *Page) TabTo(selector string) {
	p.t.Helper()
	for range 100 {
		if p.Focused(selector) {
			return
		}
		p.check(chromedp.Do(p.ctx, chromedp.KeyEvent("\t")))
	}
	p.t.Fatalf("Tab does not reach %s", selector)
}

// Focused reports whether the element with the keyboard's focus matches a selector.
func (p *Page) Focused(selector string) bool {
	p.t.Helper()
	return Eval[bool](p, fmt.Sprintf(`document.activeElement.matches(%q)`, selector))
}

// Resize changes the window. With touch, it gets a touch screen in place of the mouse.
func (p *Page) Resize(width, height int64, touch bool) {
	p.t.Helper()
	var options []chromedp.EmulateViewportOption
	if touch {
		options = append(options, chromedp.EmulateTouch)
	}
	p.do(chromedp.EmulateViewport(width, height, options...))
	p.do() // the page redraws a frame after it sees the change
}

// Tap touches an element at fractions of its width and height.
func (p *Page) Tap(selector string, across, down float64) {
	p.t.Helper()
	p.do(chromedp.TapXY(p.point(selector, across, down)))
}

// Swipe moves fingers across the chart together, each between two fractions of its width.
func (p *Page) Swipe(fingers ...[2]float64) Window {
	p.t.Helper()
	left, y := p.point(plotArea, 0, 0.5)
	right, _ := p.point(plotArea, 1, 0.5)
	send := func(kind input.DispatchTouchEventType, points []*input.TouchPoint) {
		_, err := chromedp.Call(p.ctx, input.DispatchTouchEvent, input.DispatchTouchEventParams{Type: kind, TouchPoints: points})
		p.check(err)
	}
	const steps = 4
	kind := input.DispatchTouchEventTypeTouchStart
	for step := range steps + 1 {
		var points []*input.TouchPoint
		for i, path := range fingers {
			across := path[0] + (path[1]-path[0])*float64(step)/steps
			points = append(points, &input.TouchPoint{X: left + across*(right-left), Y: y, ID: new(float64(i))})
		}
		send(kind, points)
		kind = input.DispatchTouchEventTypeTouchMove
	}
	send(input.DispatchTouchEventTypeTouchEnd, []*input.TouchPoint{})
	p.do()
	return p.Window()
}

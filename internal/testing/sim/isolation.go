package sim

import "slices"

// This file holds accounts to the guarantee that their new buffers have only zeros or their own bytes. Whatever an
// account has not itself occupied since a page came to it must be zeros, which the model then expects like any others.

// span is a range of a page.
type span struct{ start, end int64 }

// occupy follows a buffer's coming to a page, and notes where in it the account's own old bytes may lie.
func (w *world) occupy(p *place) {
	if w.struck() {
		w.allowFailedRestores()
	}
	pg, a := p.page, w.accountOf[p.stream]
	if pg.account != a {
		if len(pg.tenants) > 0 && pg.plan == 0 {
			w.note("buffer %d shares a page with another account's", p.id)
		}
		if a != nil && pg.occupied != nil {
			w.counts["pages that came to an account from others"]++
		}
		pg.account, pg.occupied = a, nil
	}
	if slices.Contains(pg.restoredFor, a) {
		pg.occupied = []span{{0, pg.size}}
	}
	pg.restoredFor = nil
	p.inherited = pg.occupied
	if own := (span{p.offset, p.end()}); !slices.Contains(pg.occupied, own) {
		pg.occupied = append(pg.occupied, own)
	}
}

// allowFailedRestores follows a fault. No event says where a buffer that failed to come back was partly written, so its
// account's bytes may be anywhere on a page that the account has, or that was empty.
func (w *world) allowFailedRestores() {
	for _, p := range w.places {
		a := w.accountOf[p.stream]
		if !p.spilled || a == nil {
			continue
		}
		for _, pg := range w.pages {
			if (pg.account == a || len(pg.tenants) == 0) && !slices.Contains(pg.restoredFor, a) {
				pg.restoredFor = append(pg.restoredFor, a)
			}
		}
	}
}

// expectZeros specifies the bytes of a new buffer, from an offset on, that cannot be its account's own.
func (w *world) expectZeros(a *allocation, from int64) {
	p := w.places[a.id]
	if a.account == nil || p.page == nil {
		return
	}
	defer func(written bool) { a.written = written }(a.written)
	for _, e := range a.extents() {
		if skip := max(from-e.start, 0); skip < e.len {
			e = e.cut(skip, e.len-skip)
			e.fill(0)
			for _, old := range p.inherited {
				if start, end := max(old.start-p.offset-e.start, 0), min(old.end-p.offset-e.start, e.len); start < end {
					e.cut(start, end-start).set(unspecified)
				}
			}
			if slices.Contains(e.marks(), specified) {
				w.counts["new buffers that must have zeros"]++
			}
		}
	}
}

// leavePlace follows an allocation's going elsewhere. The service need not copy one that nothing has written.
func (a *allocation) leavePlace() {
	if a.written {
		return
	}
	for _, s := range a.samples {
		for i, m := range s.marks {
			if m == specified {
				s.marks[i] = unspecified
			}
		}
	}
}

package streams

import "github.com/tarn/tarn/internal/core"

// Receive precedes a page's joining the stream's pools. An account's stream has it cleared, unless the account had it
// last. Its pools then hold nothing that another left behind, and no allocation needs clearing.
func (s *State) Receive(p *core.Page) {
	if account := s.table.Account; account != nil && p.Tenant != account {
		s.env.Supply.Clear(p, 0, p.Size)
	}
	p.Tenant = s.table.Account
}

// Limited reports whether the stream's account has a limit.
func (s *State) Limited() bool { return s.limited }

// Discount notes in a resize what the stream's account, which has a limit, is already charged for.
func (s *State) Discount(r *core.Request) {
	r.Forgives, r.Discount = r.Replaces.Table.Account == s.table.Account && !s.Kept(r.Replaces), 0
	if r.Forgives {
		r.Discount = min(r.Size, r.Replaces.Size)
	}
}

// Charged returns the live bytes that the stream asked for, wherever they lie.
func (s *State) Charged() int64 {
	return s.live + s.unusual.Live + s.table.Borrowed.Charged() - s.discount - s.forgiven
}

// Affords reports whether so many more bytes are within the stream's quota.
func (s *State) Affords(bytes int64) bool { return s.Lacking(bytes) <= 0 }

// Lacking returns the quota that the stream would have to be granted for so many more bytes.
func (s *State) Lacking(bytes int64) int64 { return s.Charged() + bytes - s.quota }

// Charge sets bytes aside for the request in hand, if the stream's quota or the rest of the limit has them. They stay
// pending until the request is served, or until EndCharge.
func (s *State) Charge(bytes int64) bool {
	if lacking := s.Lacking(bytes); lacking > 0 {
		grant := s.table.Account.Grant(lacking)
		if grant == 0 {
			return false
		}
		s.quota += grant
	}
	s.table.Pending.Store(bytes)
	return true
}

// EndCharge follows a request that was charged, whether or not it was served.
func (s *State) EndCharge() {
	if s.table.Pending.Swap(0) > 0 {
		s.table.Shared.ChargeEnded(s.table.Account)
	}
	if s.chargeEnded != nil {
		close(s.chargeEnded)
		s.chargeEnded = nil
	}
}

// ChargeEnded returns a channel that EndCharge closes. Bytes must be pending.
func (s *State) ChargeEnded() <-chan struct{} {
	if s.chargeEnded == nil {
		s.chargeEnded = make(chan struct{})
	}
	return s.chargeEnded
}

// EndReplacing follows the end of a buffer that a request replaced, or of the one that failed to.
func (s *State) EndReplacing() { s.discount = 0 }

// Forgive stops charging for one of the stream's allocations, which a resize holds and is done with. A move or a call may
// keep it from ending for a while yet. The caller also has the turn of the stream that asked for it.
func (s *State) Forgive(a *core.Allocation) {
	a.Forgiven = true
	if a.Traits&core.Lent != 0 {
		a.Extra.For.Borrowed.Forgive(a)
	} else {
		s.forgiven += a.Size
	}
	s.table.Shared.ChargeEnded(s.table.Account)
}

// collectForgiven must see an ended allocation while that still has its traits.
func (s *State) collectForgiven(a *core.Allocation) {
	a.Forgiven = false
	if a.Traits&core.Lent == 0 {
		s.forgiven -= a.Size
	}
}

// TakeQuota moves quota from the stream that was charged for a buffer to the one that has replaced it.
func (s *State) TakeQuota(from *State, bytes int64) {
	s.quota += bytes
	from.quota -= bytes
}

// GiveBackQuota keeps only what the stream uses. It returns that, and the part of it that is pending.
func (s *State) GiveBackQuota() (kept, pending int64) {
	// A lender counts the buffer before it ends the pending charge, so in this order its bytes cannot be missed.
	pending = s.table.Pending.Load()
	spare := max(s.quota-s.Charged()-pending, 0)
	s.quota -= spare
	s.table.Account.GiveBack(spare)
	return s.quota, pending
}

// HoldsReleased reports whether a call or a move holds any allocation that its owners have released.
func (s *State) HoldsReleased() bool {
	for a := range s.table.Live() {
		if s.leaving(a) {
			return true
		}
	}
	return false
}

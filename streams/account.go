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

// Cost returns what a request adds to the account's live bytes, once the buffer that it replaces has gone.
func (s *State) Cost(r *core.Request) int64 {
	if old := r.Replaces; old != nil && old.Table.Account == s.table.Account && !s.Kept(old) {
		return max(r.Size-old.Size, 0)
	}
	return r.Size
}

// Charged returns the live bytes that the stream asked for, wherever they lie.
func (s *State) Charged() int64 {
	return s.live + s.unusual.Live + s.table.Borrowed.Live() - s.discount
}

// Affords reports whether so many more bytes are within the stream's quota.
func (s *State) Affords(bytes int64) bool { return s.Charged()+bytes <= s.quota }

// Charge sets bytes aside for the request in hand, if the stream's quota or the rest of the limit has them. They stay
// pending until the request is served, or until EndCharge.
func (s *State) Charge(bytes int64) bool {
	if lacking := s.Charged() + bytes - s.quota; lacking > 0 {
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
	if s.table.Pending.Swap(0) > 0 && s.table.Shared.Waiting.Load() {
		s.table.Shared.WakeWaiters(s.table.Account, false)
	}
}

// EndReplacing follows the end of a buffer that a request replaced, or of the one that failed to.
func (s *State) EndReplacing() { s.discount = 0 }

// TakeQuota raises the stream's quota to what it is charged, out of that of the stream whose buffer it has replaced. The
// other is left short for as long as a move or a call holds that buffer, so its end gives neither stream room.
func (s *State) TakeQuota(from *State) {
	lacking := max(s.Charged()-s.quota, 0)
	s.quota += lacking
	from.quota -= lacking
}

// GiveBackQuota keeps only what the stream uses, and returns the bytes of quota that the account still has out. The
// caller has the turns of all streams that could lend this one a hole.
func (s *State) GiveBackQuota() int64 {
	spare := max(s.quota-s.Charged()-s.table.Pending.Load(), 0)
	s.quota -= spare
	return s.table.Account.GiveBack(spare)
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

// HoldReleased returns the allocations of which HoldsReleased speaks. The caller must drop each.
func (s *State) HoldReleased() (released []*core.Allocation) {
	for a := range s.table.Live() {
		if s.leaving(a) && a.Hold(a.Gen) {
			released = append(released, a)
		}
	}
	return released
}

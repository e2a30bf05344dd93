package admin

import (
	"testing"

	"pgregory.net/rapid"
)

func TestABudgetKeepsItsLimitAndEvictsOnlyWhatWaits(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		const limit = 100
		b := newBudget(limit)
		// The test keeps its own account of each share.
		type account struct {
			group   string
			held    int
			waiting bool
		}
		shares, accounts := make([]share, 12), make([]account, 12)
		for i := range shares {
			shares[i] = share{budget: b, evict: func() {
				if !accounts[i].waiting {
					t.Fatalf("a share that was not waiting was evicted: %+v", accounts[i])
				}
				accounts[i] = account{}
			}}
		}
		index, amount, name := rapid.IntRange(0, len(shares)-1), rapid.IntRange(1, 30), rapid.SampledFrom([]string{"a", "b", "c"})
		t.Repeat(map[string]func(*rapid.T){
			"take": func(t *rapid.T) {
				i, wanted := index.Draw(t, "share"), account{group: name.Draw(t, "group"), held: amount.Draw(t, "amount")}
				if accounts[i] = (account{}); shares[i].take(wanted.group, wanted.held) {
					accounts[i] = wanted
				}
			},
			"grow": func(t *rapid.T) {
				i, more := index.Draw(t, "share"), amount.Draw(t, "amount")
				if accounts[i].held += more; !shares[i].grow(more) {
					accounts[i] = account{}
				}
			},
			"wait": func(t *rapid.T) {
				i := index.Draw(t, "share")
				shares[i].startWaiting(name.Draw(t, "address"))
				accounts[i].waiting = accounts[i].held > 0
			},
			"finish": func(t *rapid.T) {
				i := index.Draw(t, "share")
				if accounts[i].waiting = false; shares[i].stopWaiting() != (accounts[i].held > 0) {
					t.Fatalf("the share is wrong about being held: %+v", accounts[i])
				}
			},
			"release": func(t *rapid.T) {
				i := index.Draw(t, "share")
				shares[i].release()
				accounts[i] = account{}
			},
			"": func(t *rapid.T) {
				total, groups := 0, map[string]int{}
				for _, a := range accounts {
					if total += a.held; a.held > 0 {
						groups[a.group] += a.held
					}
					if groups[a.group] > limit/2 {
						t.Fatalf("a group holds more than half: %v", groups)
					}
				}
				if total >= limit || total != b.held || len(groups) != len(b.groups) {
					t.Fatalf("the shares hold %v, and the budget counts %d in %d groups", groups, b.held, len(b.groups))
				}
			},
		})
	})
}

func TestTheLargestGroupsBusiestAddressIsEvictedFirst(t *testing.T) {
	b, evicted := newBudget(100), ""
	wait := func(name, group, address string, amount int) {
		s := &share{budget: b, evict: func() { evicted += name + "; " }}
		if !s.take(group, amount) {
			t.Fatalf("%s was refused", name)
		}
		s.startWaiting(address)
	}
	wait("another connection's", "quiet", "stranger", 10)
	wait("the platform's", "crowded", "platform", 10)
	wait("first", "crowded", "stranger", 15)
	wait("second", "crowded", "stranger", 15)
	wait("third", "crowded", "stranger", 15)
	wait("a third connection's", "new", "platform", 30)
	if evicted != "first; second; " {
		t.Errorf("evicted: %s", evicted)
	}
}

package admin

import (
	"hash/maphash"
	"net/http"
	"sync/atomic"
	"syscall"

	"github.com/bulkhead-host/bulkhead/runtime/fault"
)

// The bounds on what is in flight on one replica. docs/limits.md states them.
const (
	// maxWaitingSockets counts the sockets that are idle, sending headers or closing.
	maxWaitingSockets = 4096
	// Among them, one that holds fasthttp's buffers counts as several.
	silentSocket, bufferedSocket = 1, 4
	// requestMemory is for strangers, and as much again for known callers.
	requestMemory = 128 << 20
	// requestCost is what a request counts for, besides its body and the copies of its headers. Most of it is the read buffer.
	requestCost  = 88 << 10
	headerCopies = 4
)

var errBusy = fault.New(fault.Unavailable, "busy", "the host has too many such requests in flight, or this one was the slowest to arrive; try again shortly")

// admission bounds what is in flight. Strangers and known callers have separate budgets, so that neither can crowd out the other.
type admission struct {
	// sockets is shared by peer address, strangers by what they ask for, and callers by who they are.
	sockets, strangers, callers *budget

	// accepted holds hashes of the credentials that were right when last checked. A collision only displaces one.
	accepted [1 << 14]atomic.Uint64
	seed     maphash.Seed
}

func newAdmission() (*admission, error) {
	// Waiting sockets must leave descriptors for requests, the database and connectors.
	var files syscall.Rlimit
	err := syscall.Getrlimit(syscall.RLIMIT_NOFILE, &files)
	return &admission{
		sockets:   newBudget(int(min(maxWaitingSockets, files.Cur/2))),
		strangers: newBudget(requestMemory), callers: newBudget(requestMemory), seed: maphash.MakeSeed(),
	}, err
}

// admit counts the request, and identifies its caller. It counts as a stranger's until the caller is known.
func (a *admission) admit(r *request, rt httpRoute) error {
	credential := maphash.Comparable(a.seed, [2]string{r.bearer(), r.Cookies(cookieName)})
	remembered := &a.accepted[credential%uint64(len(a.accepted))]
	share, group := &r.socket.asStranger, "unchecked"
	switch open := rt.auth.needs == public.needs; {
	case rt.strangers != nil:
		group = rt.strangers(r)
	case open && rt.anyHost:
		// A health probe reads no body and ends within seconds, and must be answered under any load.
		return rt.auth.identify(r)
	case open && rt.method != http.MethodGet:
		group = rt.path
	case remembered.Load() == credential:
		// Otherwise a flood of wrong tokens would keep the right ones from being checked.
		share = &r.socket.asCaller
	}
	if !r.hold(share, group) {
		return errBusy
	}
	err := rt.auth.identify(r)
	caller := r.callerName()
	if err != nil || caller == "" {
		if fault.Code(err) == "unauthorized" {
			remembered.CompareAndSwap(credential, 0)
		}
		return err
	}
	remembered.Store(credential)
	if !r.hold(&r.socket.asCaller, "caller "+caller) {
		return errBusy
	}
	r.socket.asStranger.release()
	r.known = true
	return nil
}

// hold counts the request in a group, and no longer counts its socket as waiting.
func (r *request) hold(s *share, group string) bool {
	if !s.take(group, requestCost+headerCopies*len(r.Request().Header.RawHeaders())) {
		return false
	}
	r.share = s
	r.socket.waiting.release()
	return true
}

// reserve counts memory that the request is about to use.
func (r *request) reserve(bytes int) error {
	if !r.share.grow(bytes) {
		return errBusy
	}
	return nil
}

// callerName is empty for a request that needs no credential.
func (r *request) callerName() string {
	if r.agent.Run != nil {
		return "run " + r.agent.Run.ID
	} else if r.agent.AgentSession != 0 {
		return r.agent.Caller().Name
	}
	return r.caller.Name
}

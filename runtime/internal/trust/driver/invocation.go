package driver

import (
	"context"
	"net/http"
	"slices"
	"strings"

	"github.com/bulkhead-host/bulkhead/abi"
	"github.com/bulkhead-host/bulkhead/runtime/internal/trust/grant"
)

const (
	// maxCallRequests is the most requests that one tool call may send, redirects included.
	maxCallRequests = 1000
	maxRecordedPath = 256
)

// SentRequest is a request of a tool call that has left the host, or may have.
type SentRequest struct {
	Method string `json:"method"`
	// Declared is the path as the operation declares it, and is empty for a read that it does not.
	Declared string `json:"declared"`
	Writes   bool   `json:"writes"`
	// Status is the response's HTTP status, or 0 if none is known.
	Status int `json:"status"`
	// Path is the start of the path that was asked for. It holds arguments, so not everyone may see it.
	Path string `json:"path,omitempty"`

	tooLarge bool
}

// turnedDown reports whether the status says that the request was not carried out. 302 and 303 point at its result.
func (s SentRequest) turnedDown() bool {
	return s.Status/100 == 4 || s.Status == http.StatusMovedPermanently || s.Status == http.StatusTemporaryRedirect || s.Status == http.StatusPermanentRedirect
}

// notConsidered reports whether a request was turned down for who sent it, or when, or where. Such a status cannot
// mean that what it asks for holds already.
func (s SentRequest) notConsidered() bool {
	return s.Status/100 == 3 || slices.Contains([]int{http.StatusUnauthorized, http.StatusPaymentRequired, http.StatusForbidden,
		http.StatusProxyAuthRequired, http.StatusRequestTimeout, http.StatusTooManyRequests}, s.Status)
}

func (s SentRequest) unanswered() bool { return s.Status == 0 || s.Status >= 500 }

// Recorder stores the requests of a call so far, of which the last is about to leave. If it fails, that request is not sent.
type Recorder func(ctx context.Context, requests []SentRequest) error

// invocation holds a tool call to what its operation declares, and keeps what became of each request.
type invocation struct {
	operation abi.Operation
	identity  grant.Identity
	record    Recorder
	steps     []declaredStep
	sent      []SentRequest
	// stopped is set while the guest's latest request is one that did not leave, and stoppedWrite while its latest write is.
	stopped, stoppedWrite *stoppedRequest
}

type declaredStep struct {
	abi.Step
	// once is set if the request may be made only once, and used when it may have left.
	once, used bool
}

// stoppedRequest is a request that did not leave.
type stoppedRequest struct {
	// cause is in the host's own words. err may quote the request.
	cause string
	err   error
}

func newInvocation(operation abi.Operation, identity grant.Identity, record Recorder) *invocation {
	identity.SubjectPaths = slices.Concat(identity.SubjectPaths, grant.SubjectPaths([]abi.Operation{operation}, identity.SubjectField))
	in := &invocation{operation: operation, identity: identity, record: record}
	steps := operation.Steps()
	// If an operation says that it writes and no method does, any of its requests may be the write.
	hidden := operation.Writes && !slices.ContainsFunc(steps, abi.Step.Writes)
	allMarked := !slices.ContainsFunc(steps, func(s abi.Step) bool { return !s.ReadOnly })
	for _, step := range steps {
		in.steps = append(in.steps, declaredStep{Step: step, once: step.Writes() || hidden && (allMarked || !step.ReadOnly)})
	}
	return in
}

// The refusals of a tool call's own rules. They quote nothing of the request, so any caller may be told them.
var (
	errUndeclared = abi.Errorf(abi.CodeDenied, `the operation does not declare this request, and only a GET or HEAD may be undeclared; `+
		`list it in the operation's "requests", and escape any "/" in a path's value`)
	errRepeated    = abi.Errorf(abi.CodeDenied, "the request has been made already, and a write is sent once for each time that the operation declares it")
	errLikeAWrite  = abi.Errorf(abi.CodeDenied, "the request could be taken for the operation's write, and is not as the operation declares it")
	errAfterDoubt  = abi.Errorf(abi.CodeDenied, "an earlier write of this call has an unknown outcome, so no other is sent")
	errTooMany     = abi.Errorf(abi.CodeDenied, "a call may send %d requests", maxCallRequests)
	errNotRecorded = abi.Errorf(abi.CodeUnreachable, "the request could not be written to the journal")

	ownRefusals = []error{errUndeclared, errRepeated, errLikeAWrite, errAfterDoubt, errTooMany, errNotRecorded, grant.ErrOtherSubject}
)

// match returns the declared request that r is, or nil for an undeclared read. Of several that fit, those with the
// most literal text count, in their order. If one of those is a write, the host cannot tell that r is not.
func (in *invocation) match(g *grant.Grant, r abi.Request) (step *declaredStep, writes bool, err error) {
	var fitting []*declaredStep
	best := 0
	for i := range in.steps {
		if literal, fits := g.Fits(r, in.steps[i].Step, &in.identity); fits && literal > best {
			fitting, best = []*declaredStep{&in.steps[i]}, literal
		} else if fits && literal == best {
			fitting = append(fitting, &in.steps[i])
		}
	}
	if len(fitting) == 0 {
		return nil, !isReadMethod(r.Method), in.checkUndeclared(g, r)
	}
	once := slices.ContainsFunc(fitting, func(s *declaredStep) bool { return s.once })
	// An operator can declare the whole operation a read.
	writes = once && in.operation.Writes
	unused := slices.IndexFunc(fitting, func(s *declaredStep) bool { return !s.used })
	switch {
	case unused < 0 && once:
		return nil, writes, errRepeated
	case writes && slices.ContainsFunc(in.sent, func(s SentRequest) bool { return s.Writes && s.unanswered() }):
		return nil, writes, errAfterDoubt
	}
	return fitting[max(unused, 0)], writes, nil
}

func (in *invocation) checkUndeclared(g *grant.Grant, r abi.Request) error {
	for _, step := range in.steps {
		if _, fitsAnyone := g.Fits(r, step.Step, &grant.Identity{}); fitsAnyone {
			return grant.ErrOtherSubject
		} else if step.once && isReadMethod(step.Method) && isReadMethod(r.Method) && grant.Resembles(r, step.Step) {
			return errLikeAWrite
		}
	}
	if !isReadMethod(r.Method) {
		return errUndeclared
	}
	return nil
}

// stop notes why a request did not leave.
func (in *invocation) stop(err error, writes bool) {
	abiErr, _ := asABIError(err)
	in.stopped = &stoppedRequest{cause: "The host refused a request that the connector's manifest or the network rules do not allow.", err: err}
	if slices.Contains(ownRefusals, err) {
		// What follows a semicolon is advice for the connector's author.
		reason, _, _ := strings.Cut(abiErr.Message, "; ")
		in.stopped.cause = "The host refused a request: " + reason + "."
	} else if abiErr.Code != abi.CodeDenied && abiErr.Code != abi.CodeInvalid {
		in.stopped.cause = "A request could not be sent, since the business system was not reached."
	}
	if writes {
		in.stoppedWrite = in.stopped
	}
}

package driver

import (
	"bytes"
	"context"
	"crypto/sha256"
	"maps"
	"net/http"
	"slices"
	"time"

	"github.com/bulkhead-host/bulkhead/abi"
)

// maxToolReads is the most requests that are recorded, and repeated, for one list of tools.
const maxToolReads = 64

// toolRules rises when the host reads the same answer in a new way. Evidence from before then proves nothing.
const toolRules = 1

// toolReads records what a guest read to list its tools. While each request has the same answer, so has the guest.
type toolReads struct {
	Rules int        `json:"rules"`
	Reads []toolRead `json:"reads"`
	// Incomplete is set if the guest may have learnt something that the record lacks.
	Incomplete bool `json:"-"`
}

type toolRead struct {
	Request abi.Request `json:"request"`
	Status  int         `json:"status"`
	Digest  []byte      `json:"digest"`
	ETag    string      `json:"etag,omitempty"`
}

// add records a request, whose response is nil if it failed. It does nothing on a nil record.
func (t *toolReads) add(request abi.Request, response *abi.Response) {
	if t == nil {
		return
	}
	// A success without a body was asked for its headers.
	if response == nil || len(response.Body) == 0 && response.Status/100 == 2 || len(t.Reads) == maxToolReads {
		t.Incomplete = true
		return
	}
	sum := sha256.Sum256(response.Body)
	t.Reads = append(t.Reads, toolRead{request, response.Status, sum[:], response.Headers["etag"]})
}

// ToolsUnchanged repeats the requests behind a list of tools, without the guest, and reports whether all answers are as
// they were. The evidence must be from the same settings and module. On any failure it reports false, and Tools says why.
func (d *Driver) ToolsUnchanged(ctx context.Context, evidence []byte) bool {
	var recorded toolReads
	if abi.Unmarshal(evidence, &recorded) != nil || recorded.Rules != toolRules {
		return false
	}
	ctx, cancel := context.WithTimeout(ctx, time.Duration(d.limits.CallMS)*time.Millisecond)
	defer cancel()
	c := &call{driver: d, op: abi.OpTools}
	return !slices.ContainsFunc(recorded.Reads, func(read toolRead) bool { return !c.answersAlike(ctx, read) })
}

func (c *call) answersAlike(ctx context.Context, read toolRead) bool {
	conditional := read.ETag != "" && read.Status == http.StatusOK
	if conditional {
		headers := map[string]string{"If-None-Match": read.ETag}
		maps.Copy(headers, read.Request.Headers)
		read.Request.Headers = headers
	}
	response, _, err := c.doHTTP(ctx, read.Request)
	if err != nil {
		return false
	}
	sum := sha256.Sum256(response.Body)
	// A page that says "not found" may differ each time, and no list of tools comes from it.
	same := bytes.Equal(sum[:], read.Digest) || read.Status == http.StatusNotFound
	return response.Status == read.Status && same || conditional && response.Status == http.StatusNotModified
}

package headers

import (
	"encoding/json"
	"hash/maphash"
	"net/http"
	"sync/atomic"

	"github.com/spillway-go/spillway/pkg/decision"
)

// Problem is an RFC 9457 problem document.
type Problem struct {
	Title  string `json:"title"`
	Status int    `json:"status"`
	Detail string `json:"detail"`
	Reason string `json:"reason,omitempty"`
	Rule   string `json:"rule,omitempty"`
}

// Encode returns the document as one line of JSON. It derives Title from Status.
func (p Problem) Encode() []byte {
	p.Title = http.StatusText(p.Status)
	body, _ := json.Marshal(p) // Strings and integers always encode.
	return append(body, '\n')
}

// ProblemCache is a direct-mapped cache of encoded rejections, which arrive in bursts. The zero
// value is ready to use, and it is safe for concurrent use.
type ProblemCache struct {
	entries [1024]atomic.Pointer[cachedProblem]
}

type cachedProblem struct {
	rule   string
	reason decision.Reason
	body   []byte
}

var hashSeed = maphash.MakeSeed()

// Get returns the problem document of the rejection d. The caller must not modify it.
func (c *ProblemCache) Get(d *decision.Decision) []byte {
	entry := &c.entries[(maphash.String(hashSeed, d.Rule)+uint64(d.Reason))%uint64(len(c.entries))]
	cached := entry.Load()
	if cached == nil || cached.reason != d.Reason || cached.rule != d.Rule {
		problem := Problem{Status: d.Reason.HTTPStatus(), Detail: d.Reason.Sentence(), Reason: d.Reason.String(), Rule: d.Rule}
		cached = &cachedProblem{d.Rule, d.Reason, problem.Encode()}
		entry.Store(cached)
	}
	return cached.body
}
